/* What lkvm and guest-tools/rootfs/init.c, which are installed together, agree on. */
#pragma once

#define ROOT_TAG "/dev/root"
#define HOST_TAG "hostfs"
#define HOST_FOLDER "/host"
#define MOUNT_OPTIONS "trans=virtio,version=9p2000.L,cache=loose,msize=512000"

/* What differs from run to run is here, in the guest's RAM, so that many VMs can have one root. */
#define RUN_FOLDER "/virt/run"
#define RUN_COMMAND RUN_FOLDER "/command"     /* in the form that an image's init reads */
#define RUN_SCRIPT RUN_FOLDER "/script"       /* from --sandbox */
#define RUN_INSTALLED RUN_FOLDER "/guest"     /* a link to lkvm's own folder of that name */
#define RUN_HAS_ROOT RUN_FOLDER "/named-root" /* there if a folder is shared as ROOT_TAG */
#define RUN_TOOLS RUN_INSTALLED "/overlay/bin"
#define COMMAND_FOLDER "/etc/hyperfork"
#define COMMAND_LINK COMMAND_FOLDER "/command"

/* Arguments: the kind of input, a folder, and unless a shell is wanted, a host file or "", and the words. */
#define RUN_STARTER RUN_FOLDER "/start"
#define INPUT_TERMINAL "terminal"
#define INPUT_STREAM "stream"
#define INPUT_NONE "none"
#define START_AGENT                                                                                          \
	"agent" /* in place of the input; the folder is followed by the agent's own flag, if any */
