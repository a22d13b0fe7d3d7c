#include "launch/rootfs_skeleton.h"

#include <stddef.h>

#include "protocol/rootfs_abi.h"

#define FOLDER(path) path, S_IFDIR | 0755, ""
#define TEXT(path, text) path, S_IFREG | 0644, text
#define HOSTS_OWN(path) path, S_IFLNK | 0777, HOST_FOLDER path

/* Init and the agent fill the empty files in, in the guest's RAM. */
const struct skeleton_entry rootfs_skeleton[] = {
	{ FOLDER("/dev") },
	{ FOLDER("/etc") },
	{ FOLDER(COMMAND_FOLDER) },
	{ FOLDER("/home") },
	{ FOLDER(HOST_FOLDER) },
	{ FOLDER("/proc") },
	{ FOLDER("/root") },
	{ FOLDER("/run") },
	{ FOLDER("/sys") },
	{ FOLDER("/tmp") },
	{ FOLDER("/var") },
	{ FOLDER("/var/lib") },
	{ FOLDER("/virt") },
	{ FOLDER(GUEST_HOME) },
	{ FOLDER(RUN_FOLDER) },
	{ HOSTS_OWN("/bin") },
	{ HOSTS_OWN("/lib") },
	{ HOSTS_OWN("/lib64") },
	{ HOSTS_OWN("/opt") },
	{ HOSTS_OWN("/sbin") },
	{ HOSTS_OWN("/usr") },
	{ HOSTS_OWN("/etc/alternatives") },
	{ HOSTS_OWN("/etc/ld.so.cache") },
	{ HOSTS_OWN("/etc/ld.so.conf") },
	{ HOSTS_OWN("/etc/ld.so.conf.d") },
	{ HOSTS_OWN("/etc/pki") },
	{ HOSTS_OWN("/etc/protocols") },
	{ HOSTS_OWN("/etc/services") },
	{ HOSTS_OWN("/etc/ssl") },
	{ "/var/tmp", S_IFLNK | 0777, "../tmp" },
	{ COMMAND_LINK, S_IFLNK | 0777, RUN_COMMAND },
	{ TEXT("/etc/passwd", "root:x:0:0:root:" GUEST_HOME ":/bin/sh\n") },
	{ TEXT("/etc/group", "root:x:0:\n") },
	{ TEXT("/etc/hosts", "127.0.0.1 localhost hyperfork\n") },
	{ TEXT("/etc/machine-id", "") },
	{ TEXT("/etc/resolv.conf", "") },
	{ NULL, 0, NULL },
};
