#include "secret.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGE = 4096, WORDS = PAGE / sizeof(uint64_t), USER_DATA = 0x1b, XMM_OFFSET = 160, XMM_BYTES = 256 };

static struct registers {
	_Alignas(64) uint8_t vectors[PAGE];
	uint64_t general[8], gs_base;
	uint16_t selectors[2];
} at_start, at_present;

/* It runs straight after the system call, and uses no register that it has not saved. */
#define RECORD                                                                                               \
	"mov %%rbx, 4096(%[to]); mov %%rbp, 4104(%[to]); mov %%r8, 4112(%[to]); mov %%r10, 4120(%[to]);"     \
	"mov %%r12, 4128(%[to]); mov %%r13, 4136(%[to]); mov %%r14, 4144(%[to]); mov %%r15, 4152(%[to]);"    \
	"rdgsbase %%rcx; mov %%rcx, 4160(%[to]); mov %%ds, 4168(%[to]); mov %%es, 4170(%[to]);"              \
	"mov %%rax, %%rcx; mov $-1, %%eax; mov $-1, %%edx; xsave64 (%[to]); mov %%rcx, %%rax;"

long secret_read(char *to, size_t size)
{
	register struct registers *record __asm__("r9") = &at_start;
	long result = SYS_read;

	__asm__ volatile("syscall;" RECORD
	                 : "+a"(result), "+d"(size)
	                 : "D"(0), "S"(to), [to] "r"(record)
	                 : "rcx", "r11", "memory");
	return result;
}

static void fill(void *bytes, size_t size, uint64_t secret)
{
	for (size_t i = 0; i < size / sizeof(secret); i++)
		((volatile uint64_t *)bytes)[i] = secret;
}

static uint64_t *map_filled(uint64_t secret)
{
	uint64_t *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	fill(page, PAGE, secret);
	return page;
}

/* Every component that the CPU has, from the x87 stack to AVX-512, is loaded from a forged save area. */
static void fill_vectors(uint64_t secret)
{
	static _Alignas(64) uint8_t area[PAGE];
	uint32_t components, high;

	__asm__ volatile("xgetbv" : "=a"(components), "=d"(high) : "c"(0));
	__asm__ volatile("xsave64 %0" : "+m"(area) : "a"(-1), "d"(-1));
	fill(area + 32, XMM_OFFSET + XMM_BYTES - 32, secret);
	fill(area + 576, PAGE - 576, secret);
	memcpy(area + 512, &components, sizeof(components));
	__asm__ volatile("xrstor64 %0" : : "m"(area), "a"(-1), "d"(-1));
}

void secret_hide(unsigned long number, char *page)
{
	static uint64_t in_data[WORDS] = { 1 }, in_bss[WORDS];
	const uint64_t secret = ~number;
	uint64_t on_stack[4 * WORDS];

	fill(in_data, sizeof(in_data), secret);
	fill(in_bss, sizeof(in_bss), secret);
	fill(on_stack, sizeof(on_stack), secret);
	fill(page, PAGE, secret);
	fill(malloc(16 * PAGE), 16 * PAGE, secret);
	map_filled(secret);
	mprotect(map_filled(secret), PAGE, PROT_NONE);
	mprotect(map_filled(secret), PAGE, PROT_READ);
	munmap(map_filled(secret), PAGE);
	__asm__ volatile("mov %0, %%ds; mov %0, %%es; wrgsbase %1" : : "r"(USER_DATA), "r"(secret >> 24));
	fill_vectors(secret);
	if (number & 1)
		return;
	__asm__ volatile(
		".irp name, rbx, rbp, rdx, rsi, r8, r9, r10, r12, r13, r14, r15; mov %%rcx, %%\\name; .endr;"
		"syscall"
		:
		: "a"(SYS_exit_group), "D"(0), "c"(secret));
}

static void print(const void *bytes, size_t size)
{
	if (write(STDOUT_FILENO, bytes, size) != (ssize_t)size)
		abort();
}

void secret_seek(void)
{
	extern char __executable_start[];
	register struct registers *record __asm__("r9") = &at_present;
	static const char zeroes[PAGE];
	char *const start = __executable_start;
	struct rlimit memory;

	__asm__ volatile(RECORD : : [to] "r"(record) : "rax", "rcx", "rdx", "memory");
	print(&at_start, sizeof(at_start));
	print(&at_present, sizeof(at_present));
	getrlimit(RLIMIT_AS, &memory);
	for (char *page = start; page < start + memory.rlim_cur; page += PAGE) {
		/* The last two are the supervisor's, and refuse both. */
		if (mmap(page, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) !=
		            page &&
		    mprotect(page, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC) < 0)
			continue;
		if (memcmp(page, zeroes, PAGE) != 0)
			print(page, PAGE);
	}
}
