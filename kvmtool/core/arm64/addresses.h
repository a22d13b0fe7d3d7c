/* Where KVM's own devices are, for the platform to describe. Each starts on a 64 KiB page. */
#pragma once

enum {
	GIC_DISTRIBUTOR_ADDRESS = 0x8000000,
	GIC_DISTRIBUTOR_SIZE = 0x10000,
	GIC_ITS_ADDRESS = 0x8080000,
	GIC_ITS_SIZE = 0x20000,
	GIC_REDISTRIBUTORS_ADDRESS = 0x80a0000,
	GIC_REDISTRIBUTOR_SIZE = 0x20000, /* for each vCPU */

	/* See spare_slot.h. */
	SPARE_SLOT_ADDRESS = 0x7000000,
};

/* Interrupts are numbered with each vCPU's private ones first, and then the shared ones, or SPIs. */
enum { GIC_PRIVATE_INTERRUPTS = 32, GIC_SPIS = 32 };

/* The affinity that KVM gives a vCPU in MPIDR_EL1, by which PSCI and the GIC know it. */
static inline unsigned int cpu_affinity(unsigned int index)
{
	return index / 16 << 8 | index % 16;
}
