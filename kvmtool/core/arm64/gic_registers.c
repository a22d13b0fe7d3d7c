#include "core/arm64/gic_registers.h"

#include <sys/ioctl.h>

#include "core/arm64/addresses.h"
#include "core/arm64/gic.h"

#define ICC(crn, crm, op2) (ARM64_SYS_REG(3, 0, crn, crm, op2) & KVM_DEV_ARM_VGIC_SYSREG_INSTR_MASK)

enum { GICR_CTLR = 0, GITS_CTLR = 0, SGI_FRAME = 0x10000 };

/* From a register that sets bits to its twin, which clears them. */
enum { TO_CLEARING_TWIN = 0x80 };

enum { PRIORITY_BITS_SHIFT = 8, PRIORITY_BITS_MASK = 7, LEAST_PRIORITY_BITS = 5 };

/* A run of registers. A table of them ends with an empty one. */
struct run {
	const char *name;
	uint32_t offset, count, stride;
	bool only_sets;
	bool is_by_priority; /* it has 1, 2 or all 4 of its registers, as the first of the part says */
};

/* Of each array, only the SPIs' share. Levels are not saved: pins give edges, and timers set their own. */
static const struct run distributor[] = {
	{ "GICD_IIDR", 0x8, .count = 1 },
	{ "GICD_CTLR", 0x0, .count = 1 },
	{ "GICD_IGROUPR", 0x84, .count = 1 },
	{ "GICD_IROUTER", 0x6100, GIC_SPIS, .stride = 8 },
	{ "GICD_IPRIORITYR", 0x420, GIC_SPIS / 4, .stride = 4 },
	{ "GICD_ICFGR", 0xc08, GIC_SPIS / 16, .stride = 4 },
	{ "GICD_ISENABLER", 0x104, .count = 1, .only_sets = true },
	{ "GICD_ISPENDR", 0x204, .count = 1 },
	{ "GICD_ISACTIVER", 0x304, .count = 1, .only_sets = true },
	{ 0 },
};

/* The tables' addresses are locked once GICR_CTLR has enabled LPIs. */
static const struct run redistributor[] = {
	{ "GICR_PROPBASER", 0x70, 2, .stride = 4 },
	{ "GICR_PENDBASER", 0x78, 2, .stride = 4 },
	{ "GICR_IGROUPR0", SGI_FRAME + 0x80, .count = 1 },
	{ "GICR_IPRIORITYR", SGI_FRAME + 0x400, GIC_PRIVATE_INTERRUPTS / 4, .stride = 4 },
	{ "GICR_ISENABLER0", SGI_FRAME + 0x100, .count = 1, .only_sets = true },
	{ "GICR_ISPENDR0", SGI_FRAME + 0x200, .count = 1 },
	{ "GICR_ISACTIVER0", SGI_FRAME + 0x300, .count = 1, .only_sets = true },
	{ "GICR_CTLR", GICR_CTLR, .count = 1 },
	{ 0 },
};

static const struct run cpu_interface[] = {
	{ "ICC_CTLR_EL1", ICC(12, 12, 4), .count = 1 },
	{ "ICC_PMR_EL1", ICC(4, 6, 0), .count = 1 },
	{ "ICC_BPR0_EL1", ICC(12, 8, 3), .count = 1 },
	{ "ICC_BPR1_EL1", ICC(12, 12, 3), .count = 1 },
	{ "ICC_IGRPEN_EL1", ICC(12, 12, 6), 2, .stride = 1 },
	{ "ICC_AP0R_EL1", ICC(12, 8, 4), 4, .stride = 1, .is_by_priority = true },
	{ "ICC_AP1R_EL1", ICC(12, 9, 0), 4, .stride = 1, .is_by_priority = true },
	{ 0 },
};

/* A write to GITS_CBASER zeroes the two that follow it. */
static const struct run its[] = {
	{ "GITS_IIDR", 0x4, .count = 1 },        { "GITS_CBASER", 0x80, .count = 1 },
	{ "GITS_CREADR", 0x90, .count = 1 },     { "GITS_CWRITER", 0x88, .count = 1 },
	{ "GITS_BASER", 0x100, 2, .stride = 8 }, { 0 },
};

static const struct {
	unsigned int device, group;
	const struct run *runs;
} parts[] = {
	[GIC_DISTRIBUTOR] = { DEVICE_GIC, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, distributor },
	[GIC_REDISTRIBUTOR] = { DEVICE_GIC, KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, redistributor },
	[GIC_CPU_INTERFACE] = { DEVICE_GIC, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS, cpu_interface },
	[GIC_ITS] = { DEVICE_ITS, KVM_DEV_ARM_VGIC_GRP_ITS_REGS, its },
};

struct target {
	const struct vm *vm;
	enum gic_part part;
	unsigned int cpu;
	struct error *error;
};

/* For a 32-bit register KVM uses the low half of `value`. */
static int move(const struct target *target, unsigned long request, const char *name, uint32_t offset,
                const uint64_t *value)
{
	const struct kvm_device_attr attribute = {
		.group = parts[target->part].group,
		.attr = (uint64_t)cpu_affinity(target->cpu) << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT | offset,
		.addr = (uintptr_t)value,
	};

	if (ioctl(target->vm->devices[parts[target->part].device], request, &attribute) == 0)
		return 0;
	return fail_errno(target->error, "vCPU %u: cannot %s %s", target->cpu,
	                  request == KVM_SET_DEVICE_ATTR ? "set" : "read", name);
}

static uint32_t count_present(const struct run *run, const uint64_t *values)
{
	const unsigned int bits = (values[0] >> PRIORITY_BITS_SHIFT & PRIORITY_BITS_MASK) + 1;

	if (!run->is_by_priority)
		return run->count;
	return bits <= LEAST_PRIORITY_BITS ? 1 : bits == LEAST_PRIORITY_BITS + 1 ? 2 : run->count;
}

int gic_read_part(const struct vm *vm, enum gic_part part, unsigned int cpu, uint64_t *values,
                  struct error *error)
{
	const struct target target = { vm, part, cpu, error };
	uint64_t *value = values;

	for (const struct run *run = parts[part].runs; run->name; value += run->count, run++)
		for (uint32_t i = 0; i < count_present(run, values); i++)
			if (move(&target, KVM_GET_DEVICE_ATTR, run->name, run->offset + i * run->stride,
			         &value[i]) < 0)
				return -1;
	return part == GIC_ITS ? move(&target, KVM_GET_DEVICE_ATTR, "GITS_CTLR", GITS_CTLR, value) : 0;
}

static int write_register(const struct target *target, const struct run *run, uint32_t index, uint64_t value)
{
	const uint32_t offset = run->offset + index * run->stride;

	if (run->only_sets && move(target, KVM_SET_DEVICE_ATTR, run->name, offset + TO_CLEARING_TWIN,
	                           &(uint64_t){ ~value }) < 0)
		return -1;
	return move(target, KVM_SET_DEVICE_ATTR, run->name, offset, &value);
}

int gic_write_part(const struct vm *vm, enum gic_part part, unsigned int cpu, const uint64_t *values,
                   const uint64_t *at_reset, struct error *error)
{
	const struct target target = { vm, part, cpu, error };
	uint32_t word = 0;

	for (const struct run *run = parts[part].runs; run->name; word += run->count, run++)
		for (uint32_t i = 0; i < count_present(run, values); i++)
			if ((!at_reset || values[word + i] != at_reset[word + i]) &&
			    write_register(&target, run, i, values[word + i]) < 0)
				return -1;
	return 0;
}

int gic_disable_lpis(const struct vm *vm, unsigned int cpu, struct error *error)
{
	return move(&(struct target){ vm, GIC_REDISTRIBUTOR, cpu, error }, KVM_SET_DEVICE_ATTR, "GICR_CTLR",
	            GICR_CTLR, &(uint64_t){ 0 });
}

int gic_write_its_control(const struct vm *vm, uint64_t value, struct error *error)
{
	return move(&(struct target){ vm, GIC_ITS, 0, error }, KVM_SET_DEVICE_ATTR, "GITS_CTLR", GITS_CTLR,
	            &value);
}
