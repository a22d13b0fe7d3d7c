/* Scenarios for one CPU's registers. */
#include <asm/processor-flags.h>
#include <cpuid.h>

#include "guest.h"

#define MSR_EFER 0xc0000080
#define MSR_FS_BASE 0xc0000100
#define MSR_GS_BASE 0xc0000101
#define ALL_YMM "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"

enum { GENERAL_HELD = 13, EFER_SYSCALL = 1, XCR0_AVX = 7, YMM_WORDS = 16 * 4 };

void hold_general_registers(uint64_t held[GENERAL_HELD + 1]);

static void report_cpuid_range(uint32_t first)
{
	uint32_t last = __get_cpuid_max(first, NULL), a, b, c, d;

	for (uint32_t leaf = first; leaf <= last && leaf <= first + 0x20; leaf++) {
		__cpuid_count(leaf, 0, a, b, c, d);
		if (a | b | c | d) {
			report_nth("ab", leaf, (uint64_t)a << 32 | b);
			report_nth("cd", leaf, (uint64_t)c << 32 | d);
		}
	}
}

static void report_cpuid(void)
{
	report_cpuid_range(0);
	report_cpuid_range(0x40000000);
	report_cpuid_range(0x80000000);
}

SCENARIO(cpuid)
{
	answer_with(report_cpuid);
}

SCENARIO(general)
{
	uint64_t held[GENERAL_HELD + 1];

	hold_general_registers(held);
	for (size_t i = 0; i < GENERAL_HELD; i++)
		report_nth("r", i + 1, held[i]);
	report("direction", !!(held[GENERAL_HELD] & X86_EFLAGS_DF));
	say("\n");
}

static void report_system(void)
{
	struct table_pointer gdt, idt;
	uint16_t task, local;

	__asm__ volatile("sgdt %0; sidt %1; str %2; sldt %3" : "=m"(gdt), "=m"(idt), "=m"(task), "=m"(local));
	report("gdt", gdt.base << 16 | gdt.limit);
	report("idt", idt.base << 16 | idt.limit);
	report("tr", task);
	report("ldt", local);
	report("cr0", GET(cr0));
	report("cr2", GET(cr2));
	report("cr3", GET(cr3));
	report("cr4", GET(cr4));
	report("cr8", GET(cr8));
	report("efer", read_msr(MSR_EFER));
	report("cs", GET(cs));
	report("ss", GET(ss));
	report("ds", GET(ds));
	report("es", GET(es));
	report("fs", GET(fs));
	report("gs", GET(gs));
	report("fs_base", read_msr(MSR_FS_BASE));
	report("gs_base", read_msr(MSR_GS_BASE));
}

SCENARIO(system)
{
	load_task_and_local_table();
	SET(cr0, GET(cr0) | X86_CR0_WP | X86_CR0_AM);
	SET(cr2, 0x123456789000);
	SET(cr4, GET(cr4) | X86_CR4_PGE | X86_CR4_TSD);
	SET(cr8, 9);
	SET(es, USER_DATA);
	SET(fs, USER_CODE);
	SET(gs, 0);
	write_msr(MSR_FS_BASE, 0x111122223333);
	write_msr(MSR_GS_BASE, 0x444455556666);
	write_msr(MSR_EFER, read_msr(MSR_EFER) | EFER_SYSCALL);
	answer_with(report_system);
}

static void enable_avx(void)
{
	SET(cr4, GET(cr4) | X86_CR4_OSFXSR | X86_CR4_OSXSAVE);
	__asm__ volatile("xsetbv" : : "c"(0), "a"(XCR0_AVX), "d"(0));
}

static void report_vectors(void)
{
	static uint64_t words[YMM_WORDS];
	uint64_t top;
	uint32_t mxcsr;

	__asm__ volatile(".irp n," ALL_YMM "; vmovdqu %%ymm\\n, 32 * \\n(%0); .endr"
	                 :
	                 : "r"(words)
	                 : "memory");
	__asm__ volatile("stmxcsr %0; fld %%st(0); fistpq %1" : "=m"(mxcsr), "=m"(top));
	for (size_t i = 0; i < YMM_WORDS; i++)
		report_nth("ymm", i, words[i]);
	report("mxcsr", mxcsr);
	report("st0", top);
}

SCENARIO(vectors)
{
	static uint64_t words[YMM_WORDS];
	const uint64_t top = 0x123456789abcdef;
	const uint32_t round_up = 0x5f80;

	enable_avx();
	for (size_t i = 0; i < YMM_WORDS; i++)
		words[i] = (i + 1) * 0x0100000000000001;
	__asm__ volatile(".irp n," ALL_YMM "; vmovdqu 32 * \\n(%0), %%ymm\\n; .endr"
	                 :
	                 : "r"(words)
	                 : "memory");
	__asm__ volatile("ldmxcsr %0; fninit; fildq %1" : : "m"(round_up), "m"(top));
	answer_with(report_vectors);
}

static void report_xcr0(void)
{
	uint32_t low, high;

	__asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
	report("xcr0", (uint64_t)high << 32 | low);
}

SCENARIO(xcr0)
{
	enable_avx();
	answer_with(report_xcr0);
}

static void report_debug(void)
{
	report("dr0", GET(dr0));
	report("dr1", GET(dr1));
	report("dr2", GET(dr2));
	report("dr3", GET(dr3));
	report("dr6", GET(dr6));
	report("dr7", GET(dr7));
}

SCENARIO(debug)
{
	SET(dr0, 0xd0d0d0d000);
	SET(dr1, 0xd1d1d1d100);
	SET(dr2, 0xd2d2d2d200);
	SET(dr3, 0xd3d3d3d300);
	SET(dr6, 0xffff0ff5);
	SET(dr7, 0xd5130400);
	answer_with(report_debug);
}

static void report_ring(void)
{
	report("ring", GET(cs) & 3);
}

static void talk_from_user_mode(void)
{
	answer_with(report_ring);
}

SCENARIO(user_ports)
{
	enter_user_mode(talk_from_user_mode);
}
