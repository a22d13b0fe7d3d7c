/* The types and names that core/arch.h asks of an architecture. */
#pragma once
#ifdef __aarch64__

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#define ARCH_MODEL_HELP "host (default); sve128 for 128-bit SVE vectors, or no-sve"
#define ARCH_MODEL_NAMES "host, sve128 or no-sve"
#define ARCH_KVM_MODULES "KVM by booting Linux at EL2"
#define ARCH_KERNEL_REMEDY "install Linux 6.4 or later: linux-image-arm64 from backports on Debian 12"
/* KVM keeps no such counts on arm64. */
#define ARCH_SMALL_PAGES_STATISTIC ""
#define ARCH_HUGE_PAGES_STATISTIC ""
#define ARCH_DIRTY_RING KVM_CAP_DIRTY_LOG_RING_ACQ_REL
#define ARCH_HAS_DIRTY_BITMAP_TOO true

enum cpu_model { CPU_MODEL_HOST, CPU_MODEL_SVE128, CPU_MODEL_NO_SVE };

/* Linux 6.12 lists about 250 and 100 of these, which take 1300 words with SVE. */
enum { REGISTERS_MAX = 512, CONSTANTS_MAX = 256, REGISTER_WORDS = 1664 };

/* The first words of every vCPU, after X0 to X30. */
enum { WORD_SP_EL0 = 31, WORD_PC, WORD_PSTATE, GENERAL_WORDS };

enum { DISTRIBUTOR_WORDS = 48, REDISTRIBUTOR_WORDS = 17, CPU_INTERFACE_WORDS = 14, ITS_WORDS = 7 };

/* A vCPU's own part of the GIC, in the order of the tables in gic.c. */
struct gic_cpu {
	uint64_t redistributor[REDISTRIBUTOR_WORDS], interface[CPU_INTERFACE_WORDS];
};

struct cpu_state {
	uint64_t words[REGISTER_WORDS]; /* as arch_state's `registers` lays them out */
	struct kvm_mp_state mp_state;
	struct kvm_vcpu_events events;
	struct gic_cpu gic;
};

/* The ITS's mappings, and which of its interrupts are pending, are saved in tables in the guest's RAM. */
struct shared_state {
	uint64_t distributor[DISTRIBUTOR_WORDS], its[ITS_WORDS];
};

/* What a guest learns of its CPU as it boots, and relies on from then on. */
struct cpu_features {
	bool has_sve, has_pointer_authentication;
	uint64_t vector_lengths[KVM_ARM64_SVE_VLS_WORDS]; /* bit N is for (N + 1) * 128 bits */
	uint32_t counter_hz;

	/* The registers that no guest can change: the ID registers, the caches' shapes and the firmware's */
	uint32_t constant_count;
	struct constant {
		uint64_t id, value;
		bool differs; /* from this host's own, so that KVM has to be told */
	} constants[CONSTANTS_MAX];
};

struct arch_state {
	struct cpu_features features;
	struct shared_state shared;
	uint64_t counter_offset; /* the guest's counter is the host's less this */

	/* Facts of the host: the registers that a guest can change, and all state as a new VM has it */
	uint32_t register_count;
	struct register_place {
		uint64_t id;
		uint32_t word;
	} registers[REGISTERS_MAX];
	struct cpu_state cpu_at_reset;
	struct shared_state shared_at_reset;
};

#endif
