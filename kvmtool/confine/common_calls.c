#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "confine/calls.h"

void calls_allow_basics(struct filter *filter)
{
	static const int descriptors[] = {
		SCMP_SYS(read),   SCMP_SYS(readv),      SCMP_SYS(write),    SCMP_SYS(writev),
		SCMP_SYS(poll),   SCMP_SYS(ppoll),      SCMP_SYS(recvfrom), SCMP_SYS(recvmsg),
		SCMP_SYS(accept), SCMP_SYS(accept4),    SCMP_SYS(shutdown), SCMP_SYS(lseek),
		SCMP_SYS(fstat),  SCMP_SYS(newfstatat), SCMP_SYS(stat),     SCMP_SYS(lstat),
		SCMP_SYS(statx),  SCMP_SYS(open),       SCMP_SYS(openat),   SCMP_SYS(dup),
		SCMP_SYS(dup2),   SCMP_SYS(dup3),       SCMP_SYS(close),    SCMP_SYS(close_range),
	};
	static const int memory[] = {
		SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
	};
	static const int time[] = {
		SCMP_SYS(clock_gettime),   SCMP_SYS(clock_getres),
		SCMP_SYS(gettimeofday),    SCMP_SYS(time),
		SCMP_SYS(nanosleep),       SCMP_SYS(clock_nanosleep),
		SCMP_SYS(restart_syscall), SCMP_SYS(sched_yield),
	};
	static const int self[] = {
		SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
		SCMP_SYS(getpid),       SCMP_SYS(gettid),         SCMP_SYS(getppid),
		SCMP_SYS(getuid),       SCMP_SYS(geteuid),        SCMP_SYS(getgid),
		SCMP_SYS(getegid),      SCMP_SYS(getrandom),      SCMP_SYS(sched_getaffinity),
		SCMP_SYS(sysinfo),      SCMP_SYS(exit),           SCMP_SYS(exit_group),
	};

	filter_allow(filter, descriptors);
	filter_allow(filter, memory);
	filter_allow(filter, time);
	filter_allow(filter, self);
	/* With this flag a send connects a socket, such as a listener that has been shut down. */
	filter_allow_bits(filter, SCMP_SYS(sendto), 3, MSG_FASTOPEN, 0);
	filter_allow_bits(filter, SCMP_SYS(sendmsg), 2, MSG_FASTOPEN, 0);
	filter_allow_bits(filter, SCMP_SYS(mprotect), 2, PROT_EXEC, 0);
}

void calls_allow_socket_pairs(struct filter *filter)
{
	const uint64_t type = ~(uint64_t)(SOCK_CLOEXEC | SOCK_NONBLOCK);

	filter_allow_bits(filter, SCMP_SYS(socketpair), 1, type, SOCK_STREAM);
	filter_allow_bits(filter, SCMP_SYS(socketpair), 1, type, SOCK_SEQPACKET);
}

void calls_allow_children(struct filter *filter)
{
	static const int calls[] = {
		SCMP_SYS(set_robust_list), SCMP_SYS(rseq),  SCMP_SYS(set_tid_address),
		SCMP_SYS(setpgid),         SCMP_SYS(wait4), SCMP_SYS(waitid),
	};
	const uint64_t harmless = CSIGNAL | CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD |
	                          CLONE_SYSVSEM | CLONE_SETTLS | CLONE_PARENT_SETTID | CLONE_CHILD_SETTID |
	                          CLONE_CHILD_CLEARTID;

	filter_allow(filter, calls);
	filter_allow_bits(filter, SCMP_SYS(clone), 0, ~harmless, 0);
}
