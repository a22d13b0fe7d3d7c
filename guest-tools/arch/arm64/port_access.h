/*
 * How an arm64 guest reaches the monitor: through the fork page. The compiler's include path picks this file.
 * Each access is written in assembly, since KVM can decode only a plain load or store.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../../../kvmtool/protocol/fork_port_abi.h"

/* What ENOSYS from `ports_open` means. */
#define PORTS_UNSUPPORTED "the kernel has no /dev/mem; build it with CONFIG_DEVMEM"

static char *_Atomic fork_page;

/* Mounts a file system of the kernel's where nobody sees it, and returns its root. */
static inline int mount_unseen(const char *type)
{
	const int context = (int)syscall(SYS_fsopen, type, FSOPEN_CLOEXEC);
	int root = -1;

	if (context < 0)
		return -1;
	if (syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		root = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
	close(context);
	return root;
}

/* Opens a file under /sys or /dev, even for an early init or in a chroot, where those are not mounted. */
static inline int open_kernel_file(const char *type, const char *path, int flags)
{
	int root, fd = open(path, flags | O_CLOEXEC);

	if (fd >= 0 || errno != ENOENT || (root = mount_unseen(type)) < 0)
		return fd;
	fd = openat(root, path + sizeof("/sys"), flags | O_CLOEXEC);
	close(root);
	return fd;
}

/* On any other machine the page's address may be another device's, or fault. */
static inline bool machine_has_fork_page(void)
{
	const int node = open_kernel_file("sysfs", "/sys/firmware/devicetree/base/" FORK_PAGE_NODE, O_PATH);

	return node >= 0 && close(node) == 0;
}

static inline int ports_open(void)
{
	char *page;
	int memory;

	if (fork_page)
		return 0;
	if (!machine_has_fork_page()) {
		errno = errno == ENOENT ? ENODEV : errno;
		return -1;
	}
	memory = open_kernel_file("devtmpfs", "/dev/mem", O_RDWR | O_SYNC);
	if (memory < 0) {
		errno = errno == EACCES ? EPERM : errno == ENOENT || errno == ENXIO ? ENOSYS : errno;
		return -1;
	}
	page = mmap(NULL, FORK_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, FORK_PAGE_ADDRESS);
	close(memory);
	if (page == MAP_FAILED)
		return -1;
	fork_page = page;
	return 0;
}

static inline void ports_close(void)
{
	if (fork_page)
		munmap(fork_page, FORK_PAGE_SIZE);
	fork_page = NULL;
}

static inline int32_t ports_ask(uint32_t what, uint32_t argument)
{
	const char *const address = fork_page + FORK_PAGE_REQUEST;
	register uint32_t w0 __asm__("w0") = what;
	register uint32_t w1 __asm__("w1") = argument;

	__asm__ volatile("ldr %w0, [%2]" : "+r"(w0) : "r"(w1), "r"(address) : "memory");
	return (int32_t)w0;
}

static inline void ports_read_seed(uint32_t *words, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		__asm__ volatile("ldr %w0, [%1]" : "=r"(words[i]) : "r"(fork_page + FORK_PAGE_SEED));
}

static inline uint8_t ports_read_classic(void)
{
	uint8_t value;

	__asm__ volatile("ldrb %w0, [%1]" : "=r"(value) : "r"(fork_page + FORK_PAGE_CLASSIC) : "memory");
	return value;
}

static inline void ports_write_classic(uint8_t value)
{
	__asm__ volatile("strb %w0, [%1]" : : "r"(value), "r"(fork_page + FORK_PAGE_CLASSIC) : "memory");
}
