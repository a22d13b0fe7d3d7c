#include <errno.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "confine/calls.h"

static void allow_connections(struct filter *filter)
{
	static const int calls[] = {
		SCMP_SYS(connect),     SCMP_SYS(bind),       SCMP_SYS(listen),     SCMP_SYS(getsockname),
		SCMP_SYS(getpeername), SCMP_SYS(getsockopt), SCMP_SYS(setsockopt), SCMP_SYS(fcntl),
	};
	static const uint64_t requests[] = { FIONREAD, FIONBIO };

	filter_allow(filter, calls);
	filter_allow_values(filter, SCMP_SYS(ioctl), 1, requests);
}

int calls_limit_to_nat(struct error *error)
{
	struct filter filter = filter_begin(SCMP_ACT_ERRNO(ENOSYS));

	calls_allow_basics(&filter);
	allow_connections(&filter);
	filter_allow_bits(&filter, SCMP_SYS(mmap), 2, PROT_EXEC, 0);
	filter_allow_values(&filter, SCMP_SYS(socket), 0, (const uint64_t[]){ AF_INET });
	calls_allow_socket_pairs(&filter);
	return filter_enforce(&filter, error);
}

int calls_limit_to_ranker(struct error *error)
{
	struct filter filter = filter_begin(SCMP_ACT_KILL_PROCESS);

	calls_allow_basics(&filter);
	filter_allow(&filter, (const int[]){ SCMP_SYS(getsid) });
	return filter_enforce(&filter, error);
}

/* lkvm-nat inherits this list, and is loaded and confines itself under it. */
int calls_limit_to_keeper(struct error *error)
{
	static const int files[] = {
		SCMP_SYS(pread64),    SCMP_SYS(pwrite64),        SCMP_SYS(preadv),
		SCMP_SYS(pwritev),    SCMP_SYS(getdents64),      SCMP_SYS(readlink),
		SCMP_SYS(readlinkat), SCMP_SYS(access),          SCMP_SYS(faccessat),
		SCMP_SYS(faccessat2), SCMP_SYS(flock),           SCMP_SYS(ftruncate),
		SCMP_SYS(fallocate),  SCMP_SYS(fadvise64),       SCMP_SYS(fsync),
		SCMP_SYS(fdatasync),  SCMP_SYS(sync_file_range), SCMP_SYS(copy_file_range),
		SCMP_SYS(renameat),   SCMP_SYS(renameat2),       SCMP_SYS(unlinkat),
		SCMP_SYS(mkdirat),    SCMP_SYS(rmdir),           SCMP_SYS(fremovexattr),
		SCMP_SYS(chdir),      SCMP_SYS(umask),
	};
	static const int family[] = {
		SCMP_SYS(socketpair),
		SCMP_SYS(kill),
		SCMP_SYS(getsid),
		SCMP_SYS(pidfd_open),
	};
	static const int nat[] = {
		SCMP_SYS(execve),
		SCMP_SYS(execveat),
		SCMP_SYS(mmap),
		SCMP_SYS(arch_prctl),
		SCMP_SYS(prctl),
		SCMP_SYS(prlimit64),
		SCMP_SYS(uname),
		SCMP_SYS(setgroups),
		SCMP_SYS(setresgid),
		SCMP_SYS(setresuid),
		SCMP_SYS(capget),
		SCMP_SYS(capset),
		SCMP_SYS(landlock_create_ruleset),
		SCMP_SYS(landlock_add_rule),
		SCMP_SYS(landlock_restrict_self),
		SCMP_SYS(seccomp),
	};
	static const uint64_t domains[] = { AF_UNIX, AF_INET, AF_NETLINK };
	struct filter filter = filter_begin(SCMP_ACT_ERRNO(ENOSYS));

	calls_allow_basics(&filter);
	calls_allow_children(&filter);
	allow_connections(&filter);
	filter_allow(&filter, files);
	filter_allow(&filter, family);
	filter_allow(&filter, nat);
	filter_allow_values(&filter, SCMP_SYS(socket), 0, domains);
	return filter_enforce(&filter, error);
}
