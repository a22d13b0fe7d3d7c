/* The least that an x86 VM needs, for floor.c. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stdint.h>

#include "../../must.h"

enum { GUEST_RAM = 0, GUEST_EXIT = KVM_EXIT_IO, IOAPIC_PINS = 24 };

/* out 0x10, al */
static const uint8_t guest_code[] = { 0xe6, 0x10 };

/* Returns what `prepare_vcpu` needs of it. */
static int create_irqchip(int vm, bool as_in_paper)
{
	struct kvm_enable_cap split = { .cap = KVM_CAP_SPLIT_IRQCHIP, .args = { IOAPIC_PINS } };
	struct kvm_pit_config pit = { 0 };

	if (as_in_paper) {
		KVM(vm, KVM_CREATE_IRQCHIP, 0);
		KVM(vm, KVM_CREATE_PIT2, &pit);
	} else {
		KVM(vm, KVM_ENABLE_CAP, &split);
	}
	return 0;
}

static void prepare_vcpu(int vcpu, int irqchip)
{
	struct kvm_regs regs = { .rflags = 2 };
	struct kvm_sregs sregs;

	(void)irqchip;
	KVM(vcpu, KVM_GET_SREGS, &sregs);
	sregs.cs.base = sregs.cs.selector = 0;
	KVM(vcpu, KVM_SET_SREGS, &sregs);
	KVM(vcpu, KVM_SET_REGS, &regs);
}
