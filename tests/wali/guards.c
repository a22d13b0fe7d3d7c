/* Bad pointers, and the ways to the runtime's memory. */
#include "module.h"

SYSCALL(lseek, int, int64_t, int);
SYSCALL(preadv, int, const struct iovec *, int, int64_t, int64_t);
SYSCALL(prctl, int, uint64_t, uint64_t, uint64_t, uint64_t);

static char *end_of_memory(void)
{
	return (char *)(__builtin_wasm_memory_size(0) << 16);
}

static void try_pointer(char *bad)
{
	struct iovec good = { "x", 1 }, nested = { bad, 8 };
	uint32_t size = 16;
	int ends[2];

	EXPECT(sys_socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	EXPECT(sys_write(ends[0], bad, 8), -EFAULT);
	EXPECT(sys_pipe((int *)bad), -EFAULT);
	EXPECT(sys_fstat(ends[0], bad), -EFAULT);
	EXPECT(sys_writev(ends[0], (void *)bad, 1), -EFAULT);
	EXPECT(sys_writev(ends[0], (struct iovec[]){ good, nested }, 2), -EFAULT);
	EXPECT(sys_sendmsg(ends[0], (void *)bad, 0), -EFAULT);
	EXPECT(sys_sendmsg(ends[0], &(struct message){ .iovecs = &nested, .count = 1 }, 0), -EFAULT);
	EXPECT(sys_sendmsg(ends[0], &(struct message){ .iovecs = (void *)bad, .count = 1 }, 0), -EFAULT);
	EXPECT(sys_sendmsg(ends[0], &(struct message){ .name = bad, .name_size = 8, &good, 1 }, 0), -EFAULT);
	EXPECT(sys_sendmsg(ends[0], &(struct message){ .control = bad, .control_size = 24 }, 0), -EFAULT);
	EXPECT(sys_getsockname(ends[0], bad, &size), -EFAULT);
	EXPECT(sys_getsockname(ends[0], ends, (void *)bad), -EFAULT);
	EXPECT(sys_setsockopt(ends[0], SOL_SOCKET, 26, (uintptr_t[]){ 1, (uintptr_t)bad }, 8), -EFAULT);
	EXPECT(sys_ioctl(ends[0], 0x541b, bad), -EFAULT);
	EXPECT(sys_fcntl(ends[0], 5, (uintptr_t)bad), -EFAULT);
	EXPECT(sys_futex(&size, FUTEX_WAIT, 0, (void *)bad, NULL, 0), -EFAULT);
	EXPECT(sys_rt_sigaction(SIGUSR1, (void *)bad, NULL, 8), -EFAULT);
	EXPECT(sys_rt_sigprocmask(SIG_BLOCK, (void *)bad, NULL, 8), -EFAULT);
	EXPECT(sys_pselect6(0, NULL, NULL, NULL, NULL, (uint64_t[]){ (uintptr_t)bad, 8 }), -EFAULT);
	EXPECT(sys_execve("/bin/true", (void *)bad, NULL), -EFAULT);
	EXPECT(sys_execve("/bin/true", (const char *[]){ "true", bad, NULL }, NULL), -EFAULT);
	EXPECT(sys_open(bad, O_RDONLY, 0), -EFAULT);
	EXPECT(copy_argument(bad, 1), -EFAULT);
}

static void beyond_the_end(void)
{
	try_pointer(end_of_memory());
	try_pointer((char *)0xffffffff);
}

static void across_the_end(void)
{
	char *last;

	CHECK(__builtin_wasm_memory_grow(0, 1) != (size_t)-1);
	last = end_of_memory() - 1;
	*last = 'x';
	try_pointer(last);
}

static void unmapped_pages(void)
{
	char *page = map(PAGE, READ_WRITE);

	try_pointer(map(PAGE, PROT_NONE));
	EXPECT(sys_munmap(page, PAGE), 0);
	try_pointer(page);
	EXPECT(sys_fstat(1, map(PAGE, PROT_READ)), -EFAULT);
}

static void past_a_files_end(void)
{
	int file = sys_open("empty", O_RDWR | O_CREAT, 0600);

	try_pointer((char *)(uintptr_t)sys_mmap(0, PAGE, READ_WRITE, MAP_SHARED, file, 0));
}

static void bad_lengths(void)
{
	int sink = sys_open("/dev/null", O_RDWR, 0);

	EXPECT(sys_write(sink, "x", -1), -EFAULT);
	EXPECT(sys_write(sink, end_of_memory() - 8, 8), 8);
	EXPECT(sys_write(sink, end_of_memory() - 8, 9), -EFAULT);
	EXPECT(sys_writev(sink, &(struct iovec){ "x", -1 }, 1), -EFAULT);
	EXPECT(sys_writev(sink, &(struct iovec){ "x", 1 }, -1), -EINVAL);
	EXPECT(copy_argument((char[8]){ 0 }, 2), -EINVAL);
}

static void own_memory_file(void)
{
	EXPECT(sys_open("/proc/self/mem", O_RDWR, 0), -EACCES);
	EXPECT(sys_open("/proc/thread-self/mem", O_RDONLY, 0), -EACCES);
	EXPECT(sys_symlink("/proc/self/./mem", "other"), 0);
	EXPECT(sys_open("other", O_RDONLY, 0), -EACCES);
	EXPECT(sys_open("/proc/self", O_DIRECTORY, 0), 3);
	EXPECT(sys_openat(3, "mem", O_RDWR, 0), -EACCES);
	EXPECT(sys_open("/proc/self/mem", 010000000, 0), 4);
	EXPECT(sys_open("/proc/self/fd/4", O_RDWR, 0), -EACCES);
	EXPECT(sys_openat(3, "status", O_RDONLY, 0), 5);
}

/* Its input is a /proc/PID/mem, as if another thread had copied the descriptor while open was refusing it. */
static void open_memory_file(void)
{
	const int64_t far = 1LL << 40;
	int plain = sys_open("plain", O_RDWR | O_CREAT, 0600);
	char byte;

	EXPECT(sys_pread64(0, &byte, 1, far), -EACCES);
	EXPECT(sys_preadv(0, &(struct iovec){ &byte, 1 }, 1, far, 0), -EACCES);
	EXPECT(sys_lseek(0, far, 0), -EACCES);
	EXPECT(sys_lseek(0, 1, 1), -EACCES);
	EXPECT(sys_lseek(plain, far, 0), far);
	EXPECT(sys_lseek(plain, -1, 1), far - 1);
	EXPECT(sys_pread64(plain, &byte, 1, far), 0);
	EXPECT(sys_lseek(plain, 0, 1), far - 1);
}

static void mappings_outside(void)
{
	int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
	char *page = map(PAGE, READ_WRITE);

	EXPECT(sys_mmap(0xfffff000, 0x40000000, READ_WRITE, fixed, -1, 0), -ENOMEM);
	EXPECT(sys_mmap(0x7ffff000, 2 * PAGE, READ_WRITE, fixed, -1, 0), -ENOMEM);
	EXPECT(sys_mmap(0, PAGE, READ_WRITE, fixed, -1, 0), -EPERM);
	EXPECT(sys_mremap(page, PAGE, 0x40000000, 3, 0xfffff000), -ENOMEM);
	EXPECT(sys_mremap((void *)0xfffff000, 0x40000000, PAGE, 1, 0), -EFAULT);
	EXPECT(sys_mprotect((void *)0xfffff000, 0x40000000, READ_WRITE), -ENOMEM);
	EXPECT(sys_madvise(page, -1, 4), -ENOMEM);
	EXPECT(sys_madvise(page, PAGE, 10), -EINVAL);
	EXPECT(sys_munmap((void *)0xfffff000, -1), 0);
}

static void unknown_requests(void)
{
	int ends[2];

	EXPECT(sys_socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	/* SIOCGIFCONF, PR_SET_MM and IPT_SO_SET_REPLACE hold pointers. */
	EXPECT(sys_ioctl(ends[0], 0x8912, (char[16]){ 0 }), -ENOTTY);
	EXPECT(sys_prctl(35, 1, 0, 0, 0), -EINVAL);
	EXPECT(sys_setsockopt(ends[0], 0, 64, ends, 8), -ENOPROTOOPT);
}

CASES(CASE(beyond_the_end), CASE(across_the_end), CASE(unmapped_pages), CASE(past_a_files_end),
      CASE(bad_lengths), CASE(own_memory_file), CASE(open_memory_file), CASE(mappings_outside),
      CASE(unknown_requests))
