/* Uses kernel features that no small program of Debian's does, and prints the name of each that works. */
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/io_uring.h>
#include <linux/landlock.h>
#include <linux/userfaultfd.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool has_io_uring(void)
{
	return syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){ 0 }) >= 0;
}

static bool has_userfaultfd(void)
{
	const int fd = (int)syscall(SYS_userfaultfd, 0);

	return fd >= 0 && ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }) == 0;
}

static bool has_bpf(void)
{
	static const struct bpf_insn return_zero[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
		                                       { .code = BPF_JMP | BPF_EXIT } };
	static union bpf_attr program;

	program.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
	program.insns = (uintptr_t)return_zero;
	program.insn_cnt = 2;
	program.license = (uintptr_t) "";
	return syscall(SYS_bpf, BPF_PROG_LOAD, &program, sizeof(program)) >= 0;
}

static bool has_landlock(void)
{
	const struct landlock_ruleset_attr rules = { .handled_access_fs = LANDLOCK_ACCESS_FS_READ_FILE };
	const long set = syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);

	return syscall(SYS_landlock_restrict_self, set, 0) == 0 && open("/etc/passwd", O_RDONLY) < 0 &&
	       errno == EACCES;
}

int main(void)
{
	puts(has_io_uring() ? "io_uring" : "-");
	puts(has_userfaultfd() ? "userfaultfd" : "-");
	puts(has_bpf() ? "bpf" : "-");
	puts(has_landlock() ? "landlock" : "-");
	return 0;
}
