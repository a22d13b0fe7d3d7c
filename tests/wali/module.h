/* What the test modules have in place of a C library. A module runs the case that its first argument names.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define IMPORT(name) __attribute__((import_module("wali"), import_name(name)))
#define SYSCALL(name, ...) IMPORT("SYS_" #name) int64_t sys_##name(__VA_ARGS__)
#define SHARED static inline __attribute__((unused))

enum {
	EPERM = 1,
	ENOENT,
	EINTR = 4,
	ENOEXEC = 8,
	EBADF,
	EAGAIN = 11,
	ENOMEM,
	EACCES,
	EFAULT,
	EEXIST = 17,
	ENOTDIR = 20,
	EINVAL = 22,
	ENOTTY = 25,
	ENOSYS = 38,
	ELOOP = 40,
	ENOPROTOOPT = 92,
	ETIMEDOUT = 110
};
enum {
	O_RDONLY,
	O_RDWR = 2,
	O_CREAT = 0100,
	O_NONBLOCK = 04000,
	O_DIRECT = 040000,
	O_LARGEFILE = 0100000,
	O_DIRECTORY = 0200000,
	O_NOFOLLOW = 0400000,
	AT_FDCWD = -100
};
enum {
	PROT_NONE,
	PROT_READ,
	READ_WRITE = 3,
	MAP_SHARED = 1,
	MAP_PRIVATE,
	MAP_FIXED = 0x10,
	MAP_ANONYMOUS = 0x20,
	PAGE = 4096
};
enum {
	SIGKILL = 9,
	SIGUSR1,
	SIGSEGV,
	SIGUSR2,
	SIGALRM = 14,
	SIGTERM,
	SIGCHLD = 17,
	SIG_BLOCK = 0,
	SIG_UNBLOCK,
	SIG_SETMASK
};
enum { SA_SIGINFO = 4, SA_ONSTACK = 0x08000000, SA_RESTART = 0x10000000, SA_NODEFER = 0x40000000 };
enum { FUTEX_WAIT, FUTEX_WAKE, AF_UNIX = 1, SOCK_DGRAM = 2, SOL_SOCKET = 1 };

struct time {
	int64_t seconds, fraction;
};
struct iovec {
	const void *base;
	size_t size;
};
struct message {
	void *name;
	uint32_t name_size;
	struct iovec *iovecs;
	int count, padding1;
	void *control;
	uint32_t control_size;
	int padding2, flags;
};
struct action {
	void *handler;
	uint64_t flags;
	void *restorer;
	uint64_t mask;
} __attribute__((packed));
typedef uint64_t jmp_buf[25];

IMPORT("__proc_exit") _Noreturn void leave(int);
IMPORT("__cl_get_argc") int argument_count(void);
IMPORT("__cl_copy_argv") int copy_argument(char *, int);
IMPORT("__get_init_envfile") int environment_file(char *, int);
IMPORT("__wasm_thread_spawn") int spawn(void (*)(int, void *), void *);
IMPORT("setjmp") __attribute__((returns_twice)) int setjmp(jmp_buf);
IMPORT("sigsetjmp") __attribute__((returns_twice)) int sigsetjmp(jmp_buf, int);
IMPORT("longjmp") _Noreturn void longjmp(jmp_buf, int);
SYSCALL(read, int, void *, size_t);
SYSCALL(write, int, const void *, size_t);
SYSCALL(readv, int, const struct iovec *, int);
SYSCALL(writev, int, const struct iovec *, int);
SYSCALL(pread64, int, void *, size_t, int64_t);
SYSCALL(open, const char *, int, int);
SYSCALL(openat, int, const char *, int, int);
SYSCALL(close, int);
SYSCALL(pipe, int *);
SYSCALL(symlink, const char *, const char *);
SYSCALL(fstat, int, void *);
SYSCALL(fcntl, int, int, int64_t);
SYSCALL(ioctl, int, int, void *);
SYSCALL(socketpair, int, int, int, int *);
SYSCALL(sendmsg, int, const struct message *, int);
SYSCALL(recvmsg, int, struct message *, int);
SYSCALL(getsockname, int, void *, uint32_t *);
SYSCALL(setsockopt, int, int, int, const void *, uint32_t);
SYSCALL(pselect6, int, void *, void *, void *, struct time *, uint64_t *);
SYSCALL(mmap, uintptr_t, size_t, int, int, int, int64_t);
SYSCALL(munmap, void *, size_t);
SYSCALL(mremap, void *, size_t, size_t, int, uintptr_t);
SYSCALL(mprotect, void *, size_t, int);
SYSCALL(madvise, void *, size_t, int);
SYSCALL(rt_sigaction, int, const struct action *, struct action *, size_t);
SYSCALL(rt_sigprocmask, int, const uint64_t *, uint64_t *, size_t);
SYSCALL(setitimer, int, const struct time *, struct time *);
SYSCALL(kill, int, int);
SYSCALL(tkill, int, int);
SYSCALL(getpid, void);
SYSCALL(gettid, void);
SYSCALL(fork, void);
SYSCALL(execve, const char *, const char *const *, const char *const *);
SYSCALL(exit, int);
SYSCALL(wait4, int, int *, int, void *);
SYSCALL(futex, void *, int, int, const struct time *, void *, int);
SYSCALL(set_tid_address, void *);

SHARED size_t length(const char *text)
{
	size_t size = 0;

	while (text[size])
		size++;
	return size;
}

SHARED bool same(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return *a == *b;
}

SHARED void print(const char *text)
{
	sys_write(1, text, length(text));
}

SHARED void print_number(int64_t number)
{
	char digits[24] = { 0 }, *at = digits + sizeof(digits) - 1;

	print(number < 0 ? "-" : "");
	do
		*--at = '0' + (number < 0 ? -(number % 10) : number % 10);
	while (number /= 10);
	print(at);
}

SHARED void expect(int64_t got, int64_t wanted, int line)
{
	if (got == wanted)
		return;
	print("line ");
	print_number(line);
	print(" got ");
	print_number(got);
	leave(1);
}
#define EXPECT(got, wanted) expect(got, wanted, __LINE__)
#define CHECK(condition) EXPECT(!!(condition), true)

SHARED char *map(size_t size, int access)
{
	int64_t address = sys_mmap(0, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(address > 0);
	return (char *)(uintptr_t)address;
}

SHARED uint64_t bit(int signal)
{
	return 1ULL << (signal - 1);
}

SHARED uint64_t blocked(void)
{
	uint64_t mask = 0;

	EXPECT(sys_rt_sigprocmask(SIG_BLOCK, NULL, &mask, sizeof(mask)), 0);
	return mask;
}

SHARED void handle(int signal, void *handler, uint64_t flags, uint64_t mask)
{
	EXPECT(sys_rt_sigaction(signal, &(struct action){ handler, flags, NULL, mask }, NULL, sizeof(mask)),
	       0);
}

SHARED void alarm_in(int microseconds, int then_every)
{
	EXPECT(sys_setitimer(0, (struct time[]){ { 0, then_every }, { 0, microseconds } }, NULL), 0);
}

SHARED int status_of(int64_t child)
{
	int status = -1;

	EXPECT(sys_wait4(child, &status, 0, NULL), child);
	return status;
}

struct thread {
	char *stack_top;
	void (*work)(void);
	atomic_int is_running;
	int id;
};

__asm__(".globaltype __stack_pointer, i32");

__attribute__((noinline, unused)) static void run_thread(int id, struct thread *thread)
{
	EXPECT(sys_set_tid_address(&thread->is_running), id);
	thread->work();
	sys_exit(0);
	__builtin_trap();
}

/* It has no stack until the first statement, so it must need none. */
SHARED void enter_thread(int id, void *data)
{
	__asm__ volatile("local.get %0\nglobal.set __stack_pointer"
	                 :
	                 : "r"(((struct thread *)data)->stack_top));
	run_thread(id, data);
}

SHARED void start(struct thread *thread, void (*work)(void))
{
	*thread = (struct thread){ map(16 * PAGE, READ_WRITE) + 16 * PAGE, work, true, 0 };
	thread->id = spawn(enter_thread, thread);
	CHECK(thread->id > 0);
}

SHARED void join(struct thread *thread)
{
	while (thread->is_running)
		sys_futex(&thread->is_running, FUTEX_WAIT, true, NULL, NULL, 0);
}

struct test_case {
	const char *name;
	void (*run)(void);
};

/* The tests read the names from these lines. */
/* clang-format off */
#define CASE(name) { #name, name }
/* clang-format on */

SHARED void run_case(const struct test_case *cases)
{
	char name[256] = "";

	copy_argument(name, 1);
	while (cases->name && !same(cases->name, name))
		cases++;
	CHECK(cases->name);
	cases->run();
	print("done");
	leave(0);
}
#define CASES(...)                                                                                           \
	void _start(void)                                                                                    \
	{                                                                                                    \
		static const struct test_case cases[] = { __VA_ARGS__, { 0 } };                              \
		run_case(cases);                                                                             \
	}
