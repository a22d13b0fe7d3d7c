#include "calls.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/times.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <time.h>

#include "descriptors.h"
#include "files.h"
#include "handler.h"
#include "jumps.h"
#include "mapping.h"
#include "process.h"
#include "requests.h"
#include "signals.h"
#include "startup.h"

/* clang-format off */
#define INT { ARG_NUMBER, 0, 0 }
#define LONG { ARG_NUMBER, 0, 0 }
#define SIZE { ARG_UNSIGNED, 0, 0 }
#define ADDRESS { ARG_UNSIGNED, 0, 0 }
#define CONSTANT(value) { ARG_CONSTANT, 0, value }
#define CWD CONSTANT(AT_FDCWD)
#define OBJECT(type) { ARG_OBJECT, 0, sizeof(type) }
/* The kernel finds its end, or stops at the guard beyond the memory. */
#define STRING OBJECT(char)
#define TIMESPEC OBJECT(struct timespec)
#define ARRAY(type, count_at) { ARG_ARRAY, count_at, sizeof(type) }
#define BYTES ARRAY(char, 1)
#define FD_SET_AT(place) { ARG_FD_SET, -(place), 0 }
#define SIZED { ARG_SIZED, 1, 0 }
#define SIZE_OF_SIZED { ARG_SIZE_OF_SIZED, 0, 0 }
#define OPEN_FLAGS { ARG_OPEN_FLAGS, 0, 0 }
#define STAT { ARG_STAT, 0, 0 }
#define IOVECS { ARG_IOVECS, 1, 0 }
#define MESSAGE_TO_SEND { ARG_MESSAGE_TO_SEND, 0, 0 }
#define MESSAGE_TO_FILL { ARG_MESSAGE_TO_FILL, 0, 0 }
#define EPOLL_EVENT { ARG_EPOLL_EVENT, 0, 0 }
#define EPOLL_EVENTS { ARG_EPOLL_EVENTS, 1, 0 }
#define SIGNAL_MASK { ARG_SIGNAL_MASK, 0, 0 }
#define SIGNAL_MASK_PAIR { ARG_SIGNAL_MASK_PAIR, 0, 0 }

#define ROW(name, number, serve, ...) { name, number, serve, { __VA_ARGS__ } }
#define DIRECT(name, ...) ROW("SYS_" #name, SYS_##name, NULL, __VA_ARGS__)
/* arm64 lacks the older calls, so both architectures use the newer. Arguments that are left out are 0. */
#define AS(name, newer, ...) ROW("SYS_" #name, SYS_##newer, NULL, __VA_ARGS__)
#define SERVED(name, serve, ...) ROW("SYS_" #name, 0, serve, __VA_ARGS__)
/* clang-format on */

static long succeed(long *arguments)
{
	(void)arguments;
	return 0;
}

static long refuse(long *arguments)
{
	(void)arguments;
	return -ENOSYS;
}

const struct call calls[] = {
	/* Files */
	DIRECT(read, INT, BYTES, SIZE),
	DIRECT(write, INT, BYTES, SIZE),
	SERVED(pread64, call_pread64, INT, BYTES, SIZE, LONG),
	SERVED(pwrite64, call_pwrite64, INT, BYTES, SIZE, LONG),
	DIRECT(readv, INT, IOVECS, INT),
	DIRECT(writev, INT, IOVECS, INT),
	SERVED(preadv, call_preadv, INT, IOVECS, INT, LONG, LONG),
	SERVED(pwritev, call_pwritev, INT, IOVECS, INT, LONG, LONG),
	DIRECT(sendfile, INT, INT, OBJECT(off_t), SIZE),
	SERVED(open, call_openat, CWD, STRING, OPEN_FLAGS, INT),
	SERVED(openat, call_openat, INT, STRING, OPEN_FLAGS, INT),
	SERVED(close, call_close, INT),
	SERVED(lseek, call_lseek, INT, LONG, INT),
	DIRECT(dup, INT),
	SERVED(dup2, call_dup2, INT, INT),
	SERVED(dup3, call_dup3, INT, INT, INT),
	AS(pipe, pipe2, OBJECT(int[2])),
	DIRECT(pipe2, OBJECT(int[2]), OPEN_FLAGS),
	SERVED(fcntl, call_fcntl, INT, INT, LONG),
	SERVED(ioctl, call_ioctl, INT, SIZE, ADDRESS),
	DIRECT(flock, INT, INT),
	DIRECT(fsync, INT),
	DIRECT(fdatasync, INT),
	DIRECT(sync),
	DIRECT(truncate, STRING, LONG),
	DIRECT(ftruncate, INT, LONG),
	DIRECT(fallocate, INT, INT, LONG, LONG),
	AS(fadvise, fadvise64, INT, LONG, LONG, INT),
	DIRECT(getdents64, INT, BYTES, SIZE),
	AS(getdents, getdents64, INT, BYTES, SIZE),
	DIRECT(memfd_create, STRING, INT),

	/* Names and attributes */
	AS(stat, newfstatat, CWD, STRING, STAT),
	AS(lstat, newfstatat, CWD, STRING, STAT, CONSTANT(AT_SYMLINK_NOFOLLOW)),
	DIRECT(fstat, INT, STAT),
	DIRECT(newfstatat, INT, STRING, STAT, INT),
	AS(fstatat, newfstatat, INT, STRING, STAT, INT),
	DIRECT(statx, INT, STRING, INT, INT, OBJECT(struct statx)),
	DIRECT(statfs, STRING, OBJECT(struct statfs)),
	DIRECT(fstatfs, INT, OBJECT(struct statfs)),
	SERVED(access, call_access, STRING, INT),
	DIRECT(faccessat, INT, STRING, INT, INT),
	DIRECT(faccessat2, INT, STRING, INT, INT),
	DIRECT(getcwd, BYTES, SIZE),
	DIRECT(chdir, STRING),
	DIRECT(fchdir, INT),
	DIRECT(chroot, STRING),
	DIRECT(umask, INT),
	AS(mkdir, mkdirat, CWD, STRING, INT),
	DIRECT(mkdirat, INT, STRING, INT),
	AS(mknod, mknodat, CWD, STRING, INT, INT),
	DIRECT(mknodat, INT, STRING, INT, INT),
	AS(rmdir, unlinkat, CWD, STRING, CONSTANT(AT_REMOVEDIR)),
	AS(unlink, unlinkat, CWD, STRING),
	DIRECT(unlinkat, INT, STRING, INT),
	AS(rename, renameat2, CWD, STRING, CWD, STRING),
	AS(renameat, renameat2, INT, STRING, INT, STRING),
	DIRECT(renameat2, INT, STRING, INT, STRING, INT),
	AS(link, linkat, CWD, STRING, CWD, STRING),
	DIRECT(linkat, INT, STRING, INT, STRING, INT),
	AS(symlink, symlinkat, STRING, CWD, STRING),
	DIRECT(symlinkat, STRING, INT, STRING),
	AS(readlink, readlinkat, CWD, STRING, BYTES, SIZE),
	DIRECT(readlinkat, INT, STRING, BYTES, SIZE),
	AS(chmod, fchmodat, CWD, STRING, INT),
	DIRECT(fchmod, INT, INT),
	DIRECT(fchmodat, INT, STRING, INT, INT),
	AS(chown, fchownat, CWD, STRING, INT, INT),
	AS(lchown, fchownat, CWD, STRING, INT, INT, CONSTANT(AT_SYMLINK_NOFOLLOW)),
	DIRECT(fchown, INT, INT, INT),
	DIRECT(fchownat, INT, STRING, INT, INT, INT),
	DIRECT(utimensat, INT, STRING, OBJECT(struct timespec[2]), INT),

	/* Waiting */
	SERVED(poll, call_poll, ARRAY(struct pollfd, 1), SIZE, INT),
	DIRECT(ppoll, ARRAY(struct pollfd, 1), SIZE, TIMESPEC, SIGNAL_MASK, SIZE),
	SERVED(select, call_select, INT, FD_SET_AT(1), FD_SET_AT(2), FD_SET_AT(3), ADDRESS),
	DIRECT(pselect6, INT, FD_SET_AT(1), FD_SET_AT(2), FD_SET_AT(3), TIMESPEC, SIGNAL_MASK_PAIR),
	DIRECT(epoll_create1, INT),
	DIRECT(epoll_ctl, INT, INT, INT, EPOLL_EVENT),
	AS(epoll_wait, epoll_pwait, INT, EPOLL_EVENTS, INT, INT),
	DIRECT(epoll_pwait, INT, EPOLL_EVENTS, INT, INT, SIGNAL_MASK, SIZE),
	AS(eventfd, eventfd2, INT),
	DIRECT(eventfd2, INT, INT),
	SERVED(futex, call_futex, OBJECT(int), INT, INT, ADDRESS, ADDRESS, INT),

	/* Sockets */
	SERVED(socket, call_socket, INT, INT, INT),
	DIRECT(socketpair, INT, INT, INT, OBJECT(int[2])),
	DIRECT(bind, INT, BYTES, SIZE),
	DIRECT(listen, INT, INT),
	DIRECT(connect, INT, BYTES, SIZE),
	DIRECT(accept, INT, SIZED, SIZE_OF_SIZED),
	DIRECT(accept4, INT, SIZED, SIZE_OF_SIZED, INT),
	DIRECT(shutdown, INT, INT),
	DIRECT(getsockname, INT, SIZED, SIZE_OF_SIZED),
	DIRECT(getpeername, INT, SIZED, SIZE_OF_SIZED),
	DIRECT(sendto, INT, BYTES, SIZE, INT, BYTES, SIZE),
	DIRECT(recvfrom, INT, BYTES, SIZE, INT, SIZED, SIZE_OF_SIZED),
	DIRECT(sendmsg, INT, MESSAGE_TO_SEND, INT),
	DIRECT(recvmsg, INT, MESSAGE_TO_FILL, INT),
	SERVED(setsockopt, call_setsockopt, INT, INT, INT, ADDRESS, SIZE),
	SERVED(getsockopt, call_getsockopt, INT, INT, INT, SIZED, SIZE_OF_SIZED),

	/* Memory */
	SERVED(mmap, call_mmap, ADDRESS, SIZE, INT, INT, INT, LONG),
	SERVED(munmap, call_munmap, ADDRESS, SIZE),
	SERVED(mremap, call_mremap, ADDRESS, SIZE, SIZE, INT, ADDRESS),
	SERVED(mprotect, call_mprotect, ADDRESS, SIZE, INT),
	SERVED(msync, call_msync, ADDRESS, SIZE, INT),
	SERVED(madvise, call_madvise, ADDRESS, SIZE, INT),
	SERVED(brk, call_brk, ADDRESS),

	/* Signals. A handler ends by returning, so rt_sigreturn has nothing to go back to. */
	SERVED(rt_sigaction, call_rt_sigaction, INT, ADDRESS, ADDRESS, SIZE),
	DIRECT(rt_sigprocmask, INT, SIGNAL_MASK, OBJECT(uint64_t), SIZE),
	DIRECT(rt_sigpending, BYTES, SIZE),
	DIRECT(rt_sigsuspend, SIGNAL_MASK, SIZE),
	DIRECT(rt_sigtimedwait, OBJECT(uint64_t), OBJECT(siginfo_t), TIMESPEC, SIZE),
	SERVED(rt_sigreturn, refuse, LONG),
	SERVED(sigaltstack, call_sigaltstack, ADDRESS, ADDRESS),
	DIRECT(signalfd4, INT, BYTES, SIZE, INT),
	AS(pause, ppoll),
	DIRECT(kill, INT, INT),
	DIRECT(tkill, INT, INT),
	DIRECT(tgkill, INT, INT, INT),

	/* Time */
	SERVED(clock_gettime, call_clock_gettime, INT, ADDRESS),
	DIRECT(clock_getres, INT, TIMESPEC),
	DIRECT(gettimeofday, OBJECT(struct timeval), OBJECT(struct timezone)),
	DIRECT(nanosleep, TIMESPEC, TIMESPEC),
	DIRECT(clock_nanosleep, INT, INT, TIMESPEC, TIMESPEC),
	DIRECT(getitimer, INT, OBJECT(struct itimerval)),
	DIRECT(setitimer, INT, OBJECT(struct itimerval), OBJECT(struct itimerval)),
	DIRECT(timerfd_create, INT, INT),
	DIRECT(timerfd_settime, INT, INT, OBJECT(struct itimerspec), OBJECT(struct itimerspec)),
	DIRECT(timerfd_gettime, INT, OBJECT(struct itimerspec)),
	DIRECT(times, OBJECT(struct tms)),

	/* Processes */
	SERVED(fork, call_fork),
	SERVED(execve, call_execve, ADDRESS, ADDRESS, ADDRESS),
	SERVED(exit, call_exit, INT),
	DIRECT(exit_group, INT),
	DIRECT(wait4, INT, OBJECT(int), INT, OBJECT(struct rusage)),
	SERVED(set_tid_address, call_set_tid_address, ADDRESS),
	DIRECT(getpid),
	DIRECT(getppid),
	DIRECT(gettid),
	DIRECT(getpgid, INT),
	DIRECT(setpgid, INT, INT),
	DIRECT(getsid, INT),
	DIRECT(setsid),
	DIRECT(sched_yield),
	DIRECT(sched_getaffinity, INT, SIZE, ARRAY(char, -1)),
	DIRECT(getpriority, INT, INT),
	DIRECT(setpriority, INT, INT, INT),
	SERVED(prctl, call_prctl, INT, LONG, LONG, LONG, LONG),
	DIRECT(getrlimit, INT, OBJECT(struct rlimit)),
	DIRECT(setrlimit, INT, OBJECT(struct rlimit)),
	DIRECT(prlimit64, INT, INT, OBJECT(struct rlimit), OBJECT(struct rlimit)),
	DIRECT(getrusage, INT, OBJECT(struct rusage)),

	/* Users and the system */
	DIRECT(getuid),
	DIRECT(geteuid),
	DIRECT(getgid),
	DIRECT(getegid),
	DIRECT(setuid, INT),
	DIRECT(setgid, INT),
	DIRECT(setreuid, INT, INT),
	DIRECT(setregid, INT, INT),
	DIRECT(setresuid, INT, INT, INT),
	DIRECT(setresgid, INT, INT, INT),
	DIRECT(getresuid, OBJECT(uid_t), OBJECT(uid_t), OBJECT(uid_t)),
	DIRECT(getresgid, OBJECT(gid_t), OBJECT(gid_t), OBJECT(gid_t)),
	DIRECT(getgroups, SIZE, ARRAY(gid_t, -1)),
	DIRECT(setgroups, SIZE, ARRAY(gid_t, -1)),
	DIRECT(uname, OBJECT(struct utsname)),
	DIRECT(sysinfo, OBJECT(struct sysinfo)),
	DIRECT(getrandom, BYTES, SIZE, INT),

	/* WALI's own functions */
	ROW("__init", 0, succeed),
	ROW("__deinit", 0, succeed),
	ROW("__cl_get_argc", 0, call_get_argc),
	ROW("__cl_get_argv_len", 0, call_get_argv_len, SIZE),
	ROW("__cl_copy_argv", 0, call_copy_argv, ADDRESS, SIZE),
	ROW("__get_init_envfile", 0, call_get_init_envfile, ADDRESS, SIZE),
	ROW("__wasm_thread_spawn", 0, call_thread_spawn, ADDRESS, ADDRESS),
	ROW("setjmp", 0, call_setjmp, ADDRESS),
	ROW("sigsetjmp", 0, call_setjmp, ADDRESS, INT),
	ROW("longjmp", 0, call_longjmp, ADDRESS, INT),
	ROW("__proc_exit", SYS_exit_group, NULL, INT),
};

const size_t call_count = sizeof(calls) / sizeof(*calls);
const struct call call_not_implemented = { .serve = refuse };

/* The specification names these too, and the C library imports them whether or not a program needs them. */
static const char not_implemented[] =
	" mincore shmget shmat shmctl alarm clone vfork semget semop semctl shmdt msgget msgsnd msgrcv "
	"msgctl creat ptrace syslog getpgrp setfsuid setfsgid capget capset rt_sigqueueinfo utime uselib "
	"personality ustat sysfs sched_setparam sched_getparam sched_setscheduler sched_getscheduler "
	"sched_get_priority_max sched_get_priority_min sched_rr_get_interval mlock munlock mlockall "
	"munlockall vhangup modify_ldt pivot_root _sysctl arch_prctl adjtimex acct settimeofday mount "
	"umount2 swapon swapoff reboot sethostname setdomainname iopl ioperm create_module init_module "
	"delete_module get_kernel_syms query_module quotactl nfsservctl getpmsg putpmsg afs_syscall "
	"tuxcall security readahead setxattr lsetxattr fsetxattr getxattr lgetxattr fgetxattr listxattr "
	"llistxattr flistxattr removexattr lremovexattr fremovexattr time sched_setaffinity "
	"set_thread_area io_setup io_destroy io_getevents io_submit io_cancel get_thread_area "
	"lookup_dcookie epoll_create epoll_ctl_old epoll_wait_old remap_file_pages restart_syscall "
	"semtimedop fadvise64 timer_create timer_settime timer_gettime timer_getoverrun timer_delete "
	"clock_settime utimes vserver mbind set_mempolicy get_mempolicy mq_open mq_unlink mq_timedsend "
	"mq_timedreceive mq_notify mq_getsetattr kexec_load waitid add_key request_key keyctl ioprio_set "
	"ioprio_get inotify_init inotify_add_watch inotify_rm_watch migrate_pages futimesat unshare "
	"set_robust_list get_robust_list splice tee sync_file_range vmsplice move_pages signalfd "
	"inotify_init1 rt_tgsigqueueinfo perf_event_open recvmmsg fanotify_init fanotify_mark "
	"name_to_handle_at open_by_handle_at clock_adjtime syncfs sendmmsg setns getcpu process_vm_readv "
	"process_vm_writev kcmp finit_module sched_setattr sched_getattr seccomp kexec_file_load bpf "
	"execveat userfaultfd membarrier mlock2 copy_file_range preadv2 pwritev2 pkey_mprotect pkey_alloc "
	"pkey_free io_pgetevents rseq pidfd_send_signal io_uring_setup io_uring_enter io_uring_register "
	"open_tree move_mount fsopen fsconfig fsmount fspick pidfd_open clone3 close_range openat2 "
	"pidfd_getfd process_madvise epoll_pwait2 mount_setattr quotactl_fd landlock_create_ruleset "
	"landlock_add_rule landlock_restrict_self memfd_secret process_mrelease futex_waitv "
	"set_mempolicy_home_node ";

const struct call *call_named(const char *name, size_t size)
{
	static const char prefix[4] = "SYS_";

	for (size_t i = 0; i < call_count; i++)
		if (strlen(calls[i].name) == size && memcmp(calls[i].name, name, size) == 0)
			return &calls[i];
	if (size <= sizeof(prefix) || memcmp(name, prefix, sizeof(prefix)) != 0)
		return NULL;
	name += sizeof(prefix);
	size -= sizeof(prefix);
	for (const char *word = not_implemented + 1; *word; word = strchr(word, ' ') + 1)
		if (strcspn(word, " ") == size && memcmp(word, name, size) == 0)
			return &call_not_implemented;
	return NULL;
}

size_t call_parameter_count(const struct call *call)
{
	size_t count = 0;

	for (int i = 0; i < MAX_ARGUMENTS; i++)
		count += call->arguments[i].kind != ARG_NONE && call->arguments[i].kind != ARG_CONSTANT;
	return count;
}
