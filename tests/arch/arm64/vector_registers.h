/* The SIMD registers, and the thread pointer. A system call keeps no more of SVE's than these. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>

#define EACH_Q ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31;"

struct registers {
	uint64_t vectors[32 * 2], scalar;
};

static inline void yield_holding(const struct registers *given, struct registers *found)
{
	__asm__ volatile(EACH_Q "ldr q\\n, [%0, 16 * \\n]; .endr;"
	                        "mrs x9, tpidr_el0; ldr x0, [%0, 512]; msr tpidr_el0, x0; mov x8, %2; svc 0;"
	                        "mrs x0, tpidr_el0; str x0, [%1, 512]; msr tpidr_el0, x9;" EACH_Q
	                        "str q\\n, [%1, 16 * \\n]; .endr"
	                 :
	                 : "r"(given), "r"(found), "i"(SYS_sched_yield)
	                 : "x0", "x8", "x9", "memory", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8",
	                   "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
	                   "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31");
}
