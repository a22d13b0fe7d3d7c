/* The types and names that core/arch.h asks of an architecture. */
#pragma once
#ifdef __x86_64__

#include <linux/kvm.h>
#include <stdbool.h>

#include "core/x86/cpuid.h"
#include "core/x86/msr.h"

#define ARCH_MODEL_HELP "host (default), or x86-64-v2, -v3 or -v4 to move among hosts"
#define ARCH_MODEL_NAMES "host, x86-64-v2, x86-64-v3 or x86-64-v4"
#define ARCH_KVM_MODULES "kvm_intel or kvm_amd"
#define ARCH_SMALL_PAGES_STATISTIC "pages_4k"
#define ARCH_HUGE_PAGES_STATISTIC "pages_2m"
#define ARCH_KERNEL_REMEDY                                                                                   \
	"install Linux 6.0 or later: linux-generic-hwe-22.04 on Ubuntu 22.04, or linux-image-6.1-amd64 on Debian 11"
#define ARCH_DIRTY_RING KVM_CAP_DIRTY_LOG_RING
#define ARCH_HAS_DIRTY_BITMAP_TOO false

struct cpu_state {
	struct kvm_mp_state mp_state;
	struct kvm_regs regs;
	struct kvm_sregs2 sregs;
	uint32_t xsave[sizeof(struct kvm_xsave) /
	               sizeof(uint32_t)]; /* enough without AMX, which is not offered */
	struct kvm_xcrs xcrs;
	struct kvm_debugregs debugregs;
	struct kvm_lapic_state lapic;
	struct kvm_vcpu_events events;
	uint64_t tsc_offset, tsc_deadline;
	uint64_t msrs[MSR_MAX];
};

/* The IOAPIC is one of the monitor's devices, so KVM has nothing of the kind. */
struct shared_state {
};

struct arch_state {
	struct shared_state shared;
	struct cpuid_table cpuid;
	struct msr_set msrs;
	bool amd;
	uint32_t tsc_khz;
	uint32_t host_tsc_khz; /* 0 unless KVM is to scale the TSC from this rate, for a restored VM */
	struct kvm_clock_data clock;

	/* The host's clocks at a moment when the vCPUs' saved TSC offsets were right */
	struct {
		int64_t uptime;
		uint64_t tsc;
	} noted;
};

#endif
