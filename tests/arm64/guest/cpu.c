/* A vCPU's own registers, its timer, and PSCI. The compiler leaves the vector registers to these. */
#include <linux/psci.h>

#include "guest.h"

#define EACH_NUMBER_TO_15 ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n"
#define EACH_NUMBER_TO_31                                                                                    \
	".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"

/* Each with the bits that may hold anything. */
#define SYSTEM_REGISTERS(each)                                                                               \
	each(tpidr_el0, ~0UL) each(tpidrro_el0, ~0UL) each(tpidr_el1, ~0UL) each(sp_el0, ~0UL)               \
		each(elr_el1, ~0UL) each(far_el1, ~0UL) each(spsr_el1, 0xf0000000)                           \
			each(contextidr_el1, 0xffffffff) each(ttbr1_el1, 0xfffff000) each(cntkctl_el1, 0xf3) \
				each(fpcr, 0x3c00000) each(fpsr, 0x1f) each(dbgbvr0_el1, 0xfffffffc)         \
					each(dbgwvr1_el1, 0xfffffff8)
#define KEYS(each)                                                                                           \
	each(apiakeylo_el1, ~0UL) each(apiakeyhi_el1, ~0UL) each(apibkeylo_el1, ~0UL)                        \
		each(apibkeyhi_el1, ~0UL) each(apdakeylo_el1, ~0UL) each(apdakeyhi_el1, ~0UL)                \
			each(apdbkeylo_el1, ~0UL) each(apdbkeyhi_el1, ~0UL) each(apgakeylo_el1, ~0UL)        \
				each(apgakeyhi_el1, ~0UL)
#define SET(name, bits) WRITE(name, (seed = mix(seed, 0)) & (bits));
#define FOLD(name, bits) digest = fold(digest, READ(name));

#define SCTLR_ALL_KEYS (1UL << 31 | 1 << 30 | 1 << 27 | 1 << 13)

enum { CPACR_FP_AND_SVE = 3 << 20 | 3 << 16, LONGEST_VECTOR = 0xf, MOST_VECTOR_BYTES = 256 };

/* Room for 32 vectors, and then for 16 predicates and the first-fault register. */
static uint64_t vectors[(32 + 3) * MOST_VECTOR_BYTES / sizeof(uint64_t)];

static bool has_sve(void)
{
	return READ(id_aa64pfr0_el1) >> 32 & 0xf;
}

static bool has_keys(void)
{
	return READ(id_aa64isar1_el1) & 0xff0 || READ(s3_0_c0_c6_2) & 0xf000;
}

void cpu_start(void)
{
	WRITE(cpacr_el1, CPACR_FP_AND_SVE);
	if (has_sve())
		WRITE(s3_0_c1_c2_0, LONGEST_VECTOR);
}

uint64_t set_system_registers(uint64_t seed)
{
	SYSTEM_REGISTERS(SET)
	return 0;
}

uint64_t digest_system_registers(uint64_t digest)
{
	SYSTEM_REGISTERS(FOLD)
	return digest;
}

/* 0 without SVE. */
uint64_t vector_bytes(uint64_t bytes)
{
	if (has_sve())
		__asm__ volatile(".arch_extension sve; rdvl %0, #1" : "=r"(bytes));
	return bytes;
}

uint64_t set_vectors(uint64_t seed)
{
	for (unsigned int i = 0; i < sizeof(vectors) / sizeof(*vectors); i++)
		vectors[i] = seed = mix(seed, 0);
	if (has_sve())
		__asm__ volatile(".arch_extension sve; whilelo p0.b, xzr, %2; wrffr p0.b\n" EACH_NUMBER_TO_31
		                 "ldr z\\n, [%0, #\\n, mul vl]\n.endr\n" EACH_NUMBER_TO_15
		                 "ldr p\\n, [%1, #\\n, mul vl]\n.endr"
		                 :
		                 : "r"(vectors), "r"((char *)vectors + 32 * MOST_VECTOR_BYTES),
		                   "r"(1 + seed % 15)
		                 : "memory", "cc");
	else
		__asm__ volatile(".arch_extension fp\n" EACH_NUMBER_TO_31 "ldr q\\n, [%0, #16 * \\n]\n.endr"
		                 :
		                 : "r"(vectors)
		                 : "memory");
	return 0;
}

uint64_t digest_vectors(uint64_t digest)
{
	for (unsigned int i = 0; i < sizeof(vectors) / sizeof(*vectors); i++)
		((volatile uint64_t *)vectors)[i] = 0;
	if (has_sve())
		__asm__ volatile(".arch_extension sve\n" EACH_NUMBER_TO_31
		                 "str z\\n, [%0, #\\n, mul vl]\n.endr\n" EACH_NUMBER_TO_15
		                 "str p\\n, [%1, #\\n, mul vl]\n.endr\n"
		                 "rdffr p0.b; str p0, [%1, #16, mul vl]; ldr p0, [%1]"
		                 :
		                 : "r"(vectors), "r"((char *)vectors + 32 * MOST_VECTOR_BYTES)
		                 : "memory");
	else
		__asm__ volatile(".arch_extension fp\n" EACH_NUMBER_TO_31 "str q\\n, [%0, #16 * \\n]\n.endr"
		                 :
		                 : "r"(vectors)
		                 : "memory");
	for (unsigned int i = 0; i < sizeof(vectors) / sizeof(*vectors); i++)
		digest = fold(digest, vectors[i]);
	return digest;
}

/* Answers whether the CPU has them. */
uint64_t set_keys(uint64_t seed)
{
	if (!has_keys())
		return 0;
	KEYS(SET)
	WRITE(sctlr_el1, READ(sctlr_el1) | SCTLR_ALL_KEYS);
	return 1;
}

/* Signs a pointer with each key. */
uint64_t digest_signatures(uint64_t digest)
{
	uint64_t pointers[] = { RAM_ADDRESS, RAM_ADDRESS, RAM_ADDRESS, RAM_ADDRESS, RAM_ADDRESS };

	if (has_keys())
		__asm__ volatile("paciza %0; pacizb %1; pacdza %2; pacdzb %3; pacga %4, %4, %4"
		                 : "+r"(pointers[0]), "+r"(pointers[1]), "+r"(pointers[2]), "+r"(pointers[3]),
		                   "+r"(pointers[4]));
	for (unsigned int i = 0; i < sizeof(pointers) / sizeof(*pointers); i++)
		digest = fold(digest, pointers[i]);
	return digest;
}

uint64_t read_features(uint64_t unused)
{
	return unused + READ(id_aa64isar0_el1);
}

uint64_t read_counter(uint64_t unused)
{
	return unused + READ(cntvct_el0);
}

uint64_t counter_hz(uint64_t unused)
{
	return unused + READ(cntfrq_el0);
}

/* Sets the virtual timer for that many milliseconds from now, or with 0 leaves it. Answers its deadline. */
uint64_t arm_timer(uint64_t milliseconds)
{
	if (milliseconds) {
		WRITE(cntv_cval_el0, read_counter(0) + counter_hz(0) * milliseconds / 1000);
		WRITE(cntv_ctl_el0, 1);
	}
	return READ(cntv_cval_el0);
}

static uint64_t psci(uint64_t function, uint64_t first, uint64_t second)
{
	register uint64_t x0 __asm__("x0") = function, x1 __asm__("x1") = first, x2 __asm__("x2") = second;

	__asm__ volatile("hvc #0" : "+r"(x0), "+r"(x1), "+r"(x2) : : "x3", "memory");
	return x0;
}

uint64_t psci_on(uint64_t cpu)
{
	extern const char start[];

	return psci(PSCI_0_2_FN64_CPU_ON, cpu, (uintptr_t)start);
}

uint64_t psci_off(uint64_t unused)
{
	return psci(PSCI_0_2_FN_CPU_OFF, unused, 0);
}

uint64_t psci_is_off(uint64_t cpu)
{
	return psci(PSCI_0_2_FN64_AFFINITY_INFO, cpu, 0);
}

uint64_t psci_call(uint64_t function)
{
	return psci(function, 0, 0);
}
