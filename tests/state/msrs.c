/* A scenario that sets the MSRs that it can, and reports all that the CPU lets it read. */
#include <asm/kvm_para.h>

#include "guest.h"

enum { MSR_TSC = 0x10, MSR_MPERF = 0xe7, MSR_APERF = 0xe8, READABLE_MAX = 1024 };

static uint32_t readable[READABLE_MAX];
static size_t readable_count;

/* A CPU that lacks one refuses the write. */
static const struct {
	uint32_t index;
	uint64_t value;
} settings[] = {
	{ 0x3b, 0x1000 },                   /* TSC_ADJUST */
	{ 0x48, 1 },                        /* SPEC_CTRL */
	{ 0x174, 0x10 },                    /* SYSENTER_CS */
	{ 0x175, 0x175000 },                /* SYSENTER_ESP */
	{ 0x176, 0x176000 },                /* SYSENTER_EIP */
	{ 0x200, 0xe0000001 },              /* the first variable MTRR */
	{ 0x20f, 0xf0000000 },              /* the last one's mask */
	{ 0x250, 0x0606060606060606 },      /* the first fixed MTRR */
	{ 0x26f, 0x0505050505050505 },      /* the last */
	{ 0x277, 0x0407050600070106 },      /* PAT */
	{ 0xda0, 0x800 },                   /* XSS */
	{ 0xc0000081, 0x0023001000000000 }, /* STAR */
	{ 0xc0000082, 0x82000 },            /* LSTAR */
	{ 0xc0000083, 0x83000 },            /* CSTAR */
	{ 0xc0000084, 0x47700 },            /* SFMASK */
	{ 0xc0000102, 0x102000 },           /* KERNEL_GS_BASE */
	{ 0xc0000103, 0x103 },              /* TSC_AUX */
	{ 0xc0010015, 0x40000 },            /* HWCR */
	{ MSR_KVM_SYSTEM_TIME_NEW, 0x30001 },
	{ MSR_KVM_PV_EOI_EN, 0x31001 },
	{ MSR_KVM_POLL_CONTROL, 0 },
};

static void find_readable(uint32_t first, uint32_t last)
{
	for (uint32_t index = first; index <= last && readable_count < READABLE_MAX; index++) {
		uint64_t refusals = interrupts_taken[VECTOR_PROTECTION];

		read_msr(index);
		if (refusals == interrupts_taken[VECTOR_PROTECTION] && index != MSR_TSC &&
		    index != MSR_MPERF && index != MSR_APERF)
			readable[readable_count++] = index;
	}
}

static void report_msrs(void)
{
	for (size_t i = 0; i < readable_count; i++) {
		uint64_t value = read_msr(readable[i]);

		if (value)
			report_nth("msr", readable[i], value);
	}
	report("refusals", interrupts_taken[VECTOR_PROTECTION]);
}

SCENARIO(msrs)
{
	for (size_t i = 0; i < COUNT(settings); i++)
		write_msr(settings[i].index, settings[i].value);
	find_readable(0, 0x4ff);
	find_readable(0xda0, 0xda0);
	find_readable(MSR_KVM_WALL_CLOCK_NEW, MSR_KVM_WALL_CLOCK_NEW + 0xf);
	find_readable(0xc0000080, 0xc000010f);
	find_readable(0xc0010000, 0xc001014f);
	answer_with(report_msrs);
}
