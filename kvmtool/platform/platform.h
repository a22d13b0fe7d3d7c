/* All that a platform gives the monitor: which devices a machine has and where, and how it takes a kernel. */
#pragma once

#include "devices/machine.h"
#include "platform/boot_file.h"

struct boot_image {
	int kernel, initrd; /* regular files; the initrd may be -1 */
	const char *kernel_path, *initrd_path;
	const char *params; /* may be NULL */
	bool no_defaults;
	int tree_dump; /* the file that --dump-dtb names, or -1 */
	const char *tree_dump_path;
};

/* What the platform takes for a kernel, and where to look if -k names none. */
struct kernel_kind {
	const char *name, *installed, *nearby[3], *help;
	bool takes_device_tree;
	bool (*is_linux)(const void *head); /* of KERNEL_HEAD_SIZE bytes */
};

extern const struct kernel_kind platform_kernel;
extern const struct board platform_board;

/* Fills RAM, and changes the vCPUs' saved state from that of a reset to the kernel's entry state. */
int platform_load_kernel(struct machine *machine, const struct boot_image *image, enum diag_level verbosity,
                         struct error *error);

/* Ends the VM after a vCPU's STOP_SHUTDOWN, which may be the guest's way to reboot. */
void platform_serve_shutdown(struct machine *machine, const struct vcpu *vcpu);
