/* The VM-wide part of KVM's state, and the CPU model that all vCPUs share. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "core/x86/cpuid.h"
#include "core/x86/msr.h"

#define MACHINE_KERNEL_REMEDY                                                                                \
	"install Linux 6.0 or later: linux-generic-hwe-22.04 on Ubuntu 22.04, or linux-image-6.1-amd64 on Debian 11"

struct vm;

struct machine_state {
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

/* Opens a KVM device, and checks that it has all that the monitor needs. */
int machine_open_kvm(const char *path, struct error *error);

/*
 * Returns a vCPU that will never run, or -1. KVM patches the host kernel's code when its first VM or its
 * first vCPU with a disabled LAPIC appears, and again when the last goes. While this one is open, no clone
 * pays that.
 */
int machine_open_idle_vcpu(int kvm);

/* Makes KVM's VM, with its memory slots and capabilities. */
int machine_create(struct vm *vm, struct error *error);

/* Gives KVM the RAM, or changes whether it logs the guest's writes. */
int machine_set_memory(struct vm *vm, bool log_writes, struct error *error);

/* Whether KVM keeps copies of the guest's page tables, for lack of EPT or NPT. */
bool machine_shadows_paging(void);

/* Chooses the CPU model and gives it to the vCPUs, which must be new. Once for each family. */
int machine_probe(struct vm *vm, enum cpu_model model, struct error *error);

int machine_save_clock(struct vm *vm, struct error *error);

/* The clock comes back advanced by the time since it was saved. */
int machine_load_clock(struct vm *vm, struct error *error);
