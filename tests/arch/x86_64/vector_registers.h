/* The AVX registers, and the top of the x87 stack. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>

#define EACH_YMM ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15;"

struct registers {
	uint64_t vectors[16 * 4], scalar;
};

static inline void yield_holding(const struct registers *given, struct registers *found)
{
	long call = SYS_sched_yield;

	__asm__ volatile(EACH_YMM "vmovdqu 32 * \\n(%1), %%ymm\\n; .endr; fildq 512(%1); syscall;" EACH_YMM
	                          "vmovdqu %%ymm\\n, 32 * \\n(%2); .endr; fistpq 512(%2)"
	                 : "+&a"(call)
	                 : "r"(given), "r"(found)
	                 : "rcx", "r11", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
	                   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
}
