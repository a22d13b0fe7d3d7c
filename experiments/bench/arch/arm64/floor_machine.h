/* The least that an arm64 VM needs, for floor.c: a GICv3 with no ITS, and a vCPU with no optional feature. */
#pragma once

#include <linux/kvm.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../../must.h"

enum {
	GUEST_RAM = 0x40000000,
	GUEST_EXIT = KVM_EXIT_MMIO,
	DISTRIBUTOR = 0x8000000,
	REDISTRIBUTOR = 0x8010000
};

/* str w0, [x0], where x0 is 0 and no RAM is */
static const uint32_t guest_code[] = { 0xb9000000 };

static void set_gic(int gic, uint32_t group, uint64_t attribute, const uint64_t *value)
{
	struct kvm_device_attr setting = { .group = group, .attr = attribute, .addr = (uintptr_t)value };

	KVM(gic, KVM_SET_DEVICE_ATTR, &setting);
}

/* Returns what `prepare_vcpu` needs of it. There is only one kind. */
static int create_irqchip(int vm, bool as_in_paper)
{
	struct kvm_create_device gic = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };

	(void)as_in_paper;
	KVM(vm, KVM_CREATE_DEVICE, &gic);
	set_gic((int)gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST,
	        &(uint64_t){ DISTRIBUTOR });
	set_gic((int)gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST,
	        &(uint64_t){ REDISTRIBUTOR });
	return (int)gic.fd;
}

static void prepare_vcpu(int vcpu, int irqchip)
{
	struct kvm_vcpu_init init = { .target = KVM_ARM_TARGET_GENERIC_V8 };
	struct kvm_one_reg pc = {
		.id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | KVM_REG_ARM_CORE_REG(regs.pc),
		.addr = (uintptr_t)(uint64_t[]){ GUEST_RAM },
	};

	KVM(vcpu, KVM_ARM_VCPU_INIT, &init);
	KVM(vcpu, KVM_SET_ONE_REG, &pc);
	set_gic(irqchip, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL);
}
