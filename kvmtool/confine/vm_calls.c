#include <asm/termbits.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/if_tun.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "confine/calls.h"
#include "core/vm.h"

static void allow_ioctls(struct filter *filter, const uint64_t *requests)
{
	for (; *requests; requests++)
		filter_add_values(filter, SCMP_SYS(ioctl), 1, requests, 1);
}

static void allow_requests(struct filter *filter)
{
	static const uint64_t others[] = {
		FIONREAD, TCGETS, TCGETS2, FICLONE, TUNGETIFF, TUNSETOFFLOAD, TUNSETVNETHDRSZ, SIOCGIFHWADDR,
	};

	allow_ioctls(filter, vm_ioctls);
	allow_ioctls(filter, arch_ioctls);
	filter_allow_values(filter, SCMP_SYS(ioctl), 1, others);
}

/* Landlock decides which files these reach. */
static void allow_files(struct filter *filter)
{
	static const int calls[] = {
		SCMP_SYS(pread64),      SCMP_SYS(pwrite64),        SCMP_SYS(preadv),     SCMP_SYS(pwritev),
		SCMP_SYS(openat2),      SCMP_SYS(getdents64),      SCMP_SYS(readlinkat), SCMP_SYS(access),
		SCMP_SYS(faccessat),    SCMP_SYS(faccessat2),      SCMP_SYS(statfs),     SCMP_SYS(fstatfs),
		SCMP_SYS(ftruncate),    SCMP_SYS(fallocate),       SCMP_SYS(fsync),      SCMP_SYS(fdatasync),
		SCMP_SYS(syncfs),       SCMP_SYS(sync_file_range), SCMP_SYS(sendfile),   SCMP_SYS(renameat),
		SCMP_SYS(renameat2),    SCMP_SYS(unlink),          SCMP_SYS(unlinkat),   SCMP_SYS(chdir),
		SCMP_SYS(memfd_create), SCMP_SYS(fgetxattr),
	};
	static const uint64_t commands[] = { F_GETFD,     F_SETFD,         F_GETFL,
		                             F_SETFL,     F_DUPFD_CLOEXEC, F_ADD_SEALS,
		                             F_OFD_GETLK, F_OFD_SETLK,     F_SETPIPE_SZ };

	filter_allow(filter, calls);
	filter_allow_values(filter, SCMP_SYS(fcntl), 1, commands);
}

static void allow_events(struct filter *filter)
{
	static const int calls[] = {
		SCMP_SYS(pipe2),           SCMP_SYS(eventfd2), SCMP_SYS(signalfd4), SCMP_SYS(timerfd_create),
		SCMP_SYS(timerfd_settime), SCMP_SYS(kill),     SCMP_SYS(tgkill),
	};

	filter_allow(filter, calls);
	calls_allow_socket_pairs(filter);
	filter_allow_values(filter, SCMP_SYS(setsockopt), 2, (const uint64_t[]){ SO_SNDBUF });
}

int calls_limit_to_vm(struct vm_needs needs, struct error *error)
{
	static const int changes[] = {
		SCMP_SYS(mkdirat),  SCMP_SYS(mknodat),   SCMP_SYS(symlinkat), SCMP_SYS(linkat),
		SCMP_SYS(chmod),    SCMP_SYS(fchmod),    SCMP_SYS(fchmodat),  SCMP_SYS(fchown),
		SCMP_SYS(fchownat), SCMP_SYS(utimensat),
	};
	/* A filter cannot see the flags of the first, and the C library falls back to clone(2). */
	static const int absent[] = { SCMP_SYS(clone3) };
	static const uint64_t controls[] = { PR_SET_NAME, PR_SET_VMA };
	struct filter filter = filter_begin(SCMP_ACT_KILL_PROCESS);

	calls_allow_basics(&filter);
	calls_allow_children(&filter);
	allow_requests(&filter);
	allow_files(&filter);
	allow_events(&filter);
	if (needs.changes_files)
		filter_allow(&filter, changes);
	if (needs.changes_files || needs.marks_images)
		filter_allow(&filter, (const int[]){ SCMP_SYS(fsetxattr) });
	filter_add(&filter, SCMP_ACT_ERRNO(ENOSYS), absent, ARRAY_SIZE(absent));
	filter_allow_bits(&filter, SCMP_SYS(mmap), 2, PROT_EXEC, 0);
	filter_allow_values(&filter, SCMP_SYS(prctl), 0, controls);
	/* It may read its limits, and set none. */
	filter_allow_values(&filter, SCMP_SYS(prlimit64), 2, (const uint64_t[]){ 0 });
	return filter_enforce(&filter, error);
}
