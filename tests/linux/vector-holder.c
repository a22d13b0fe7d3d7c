/* Threads that share CPUs each hold a pattern in the vector and x87 registers while they yield to another. */
#include <err.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>

#include "workload.h"

#define EACH_YMM ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15;"

struct registers {
	uint64_t ymm[16 * 4], st0;
};

static void hold(unsigned int thread, unsigned long number)
{
	struct registers given = { .st0 = number << 8 | thread }, found = { 0 };
	long call = SYS_sched_yield;

	for (uint64_t i = 0; i < sizeof(given.ymm) / sizeof(given.ymm[0]); i++)
		given.ymm[i] = given.st0 << 8 | i;
	__asm__ volatile(EACH_YMM "vmovdqu 32 * \\n(%1), %%ymm\\n; .endr; fildq 512(%1); syscall;" EACH_YMM
	                          "vmovdqu %%ymm\\n, 32 * \\n(%2); .endr; fistpq 512(%2)"
	                 : "+&a"(call)
	                 : "r"(&given), "r"(&found)
	                 : "rcx", "r11", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
	                   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
	if (memcmp(&given, &found, sizeof(given)) != 0)
		errx(1, "thread %u lost its registers", thread);
}

int main(void)
{
	workload_run(3, hold);
	return 0;
}
