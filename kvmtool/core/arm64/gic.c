#include "core/arm64/gic.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/arm64/addresses.h"
#include "core/arm64/gic_registers.h"

#define CONTROL(device, command) control(vm->devices[device], command, #command, error)

static int create_device(int vm, uint32_t type)
{
	struct kvm_create_device request = { .type = type };

	return ioctl(vm, KVM_CREATE_DEVICE, &request) < 0 ? -1 : (int)request.fd;
}

static int set_attribute(int device, uint32_t group, uint64_t attribute, const void *value)
{
	return ioctl(
		device, KVM_SET_DEVICE_ATTR,
		&(struct kvm_device_attr){ .group = group, .attr = attribute, .addr = (uintptr_t)value });
}

static int place(int device, uint64_t what, uint64_t address)
{
	return set_attribute(device, KVM_DEV_ARM_VGIC_GRP_ADDR, what, &address);
}

static int control(int device, uint64_t command, const char *name, struct error *error)
{
	return set_attribute(device, KVM_DEV_ARM_VGIC_GRP_CTRL, command, NULL) < 0
	               ? fail_errno(error, "%s", name)
	               : 0;
}

/* The VM keeps the device when its descriptor is closed. */
int arch_add_irqchip(int vm)
{
	const int gic = create_device(vm, KVM_DEV_TYPE_ARM_VGIC_V3);

	return gic < 0 ? -1 : close(gic);
}

int gic_create(struct vm *vm, struct error *error)
{
	const int gic = vm->devices[DEVICE_GIC] = create_device(vm->fd, KVM_DEV_TYPE_ARM_VGIC_V3);

	if (gic < 0 && errno == ENODEV)
		return fail(error,
		            "this host's interrupt controller is not a GICv3 or later, which guests need");
	if (gic < 0 || (vm->devices[DEVICE_ITS] = create_device(vm->fd, KVM_DEV_TYPE_ARM_VGIC_ITS)) < 0)
		return fail_errno(error, "cannot create the GIC");
	return 0;
}

int gic_init(struct vm *vm, struct error *error)
{
	const int gic = vm->devices[DEVICE_GIC];

	if (set_attribute(gic, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0,
	                  &(uint32_t){ GIC_PRIVATE_INTERRUPTS + GIC_SPIS }) < 0 ||
	    place(gic, KVM_VGIC_V3_ADDR_TYPE_DIST, GIC_DISTRIBUTOR_ADDRESS) < 0 ||
	    place(gic, KVM_VGIC_V3_ADDR_TYPE_REDIST, GIC_REDISTRIBUTORS_ADDRESS) < 0 ||
	    place(vm->devices[DEVICE_ITS], KVM_VGIC_ITS_ADDR_TYPE, GIC_ITS_ADDRESS) < 0)
		return fail_errno(error, "cannot configure the GIC");
	return CONTROL(DEVICE_GIC, KVM_DEV_ARM_VGIC_CTRL_INIT);
}

static int read_shared(const struct vm *vm, struct shared_state *shared, struct error *error)
{
	return gic_read_part(vm, GIC_DISTRIBUTOR, 0, shared->distributor, error) < 0
	               ? -1
	               : gic_read_part(vm, GIC_ITS, 0, shared->its, error);
}

static int read_cpu(const struct vm *vm, unsigned int index, struct gic_cpu *cpu, struct error *error)
{
	return gic_read_part(vm, GIC_REDISTRIBUTOR, index, cpu->redistributor, error) < 0
	               ? -1
	               : gic_read_part(vm, GIC_CPU_INTERFACE, index, cpu->interface, error);
}

int gic_note_reset_state(struct vm *vm, struct error *error)
{
	return read_shared(vm, &vm->arch.shared_at_reset, error) < 0
	               ? -1
	               : read_cpu(vm, 0, &vm->arch.cpu_at_reset.gic, error);
}

int gic_save(struct vm *vm, struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (read_cpu(vm, i, &vm->vcpus[i].cpu.gic, error) < 0)
			return -1;
	if (read_shared(vm, &vm->arch.shared, error) < 0 ||
	    CONTROL(DEVICE_GIC, KVM_DEV_ARM_VGIC_SAVE_PENDING_TABLES) < 0 ||
	    CONTROL(DEVICE_ITS, KVM_DEV_ARM_ITS_SAVE_TABLES) < 0)
		return -1;
	return dirty_collect_bitmaps(vm, error);
}

static int write_cpu(const struct vm *vm, unsigned int index, const struct gic_cpu *cpu,
                     const struct gic_cpu *at_reset, struct error *error)
{
	if (gic_write_part(vm, GIC_REDISTRIBUTOR, index, cpu->redistributor,
	                   at_reset ? at_reset->redistributor : NULL, error) < 0)
		return -1;
	return gic_write_part(vm, GIC_CPU_INTERFACE, index, cpu->interface,
	                      at_reset ? at_reset->interface : NULL, error);
}

/*
 * The ITS finds each interrupt's priority, and whether it is pending, by way of the redistributors. It clears
 * the pending bits in RAM as it takes them over.
 */
static int write_its(struct vm *vm, const uint64_t *its, const uint64_t *at_reset, struct error *error)
{
	if (gic_write_part(vm, GIC_ITS, 0, its, at_reset, error) < 0 ||
	    CONTROL(DEVICE_ITS, KVM_DEV_ARM_ITS_RESTORE_TABLES) < 0 ||
	    gic_write_its_control(vm, its[WORD_GITS_CTLR], error) < 0)
		return -1;
	return dirty_collect_bitmaps(vm, error);
}

/* The distributor is first, since KVM never delivers an interrupt that became pending while that was off. */
int gic_load(struct vm *vm, struct error *error)
{
	const struct shared_state *shared = &vm->arch.shared, *at_reset = &vm->arch.shared_at_reset;

	if (gic_write_part(vm, GIC_DISTRIBUTOR, 0, shared->distributor, at_reset->distributor, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (write_cpu(vm, i, &vm->vcpus[i].cpu.gic, &vm->arch.cpu_at_reset.gic, error) < 0)
			return -1;
	return write_its(vm, shared->its, at_reset->its, error);
}

/* Disabling a redistributor's LPIs drops those that are pending, and the ITS's reset drops their mappings. */
int gic_rewind(struct vm *vm, const struct shared_state *to, const struct cpu_state *cpus,
               struct error *error)
{
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (gic_disable_lpis(vm, i, error) < 0)
			return -1;
	if (CONTROL(DEVICE_ITS, KVM_DEV_ARM_ITS_CTRL_RESET) < 0 ||
	    gic_write_part(vm, GIC_DISTRIBUTOR, 0, to->distributor, NULL, error) < 0)
		return -1;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		if (write_cpu(vm, i, &cpus[i].gic, NULL, error) < 0)
			return -1;
	return write_its(vm, to->its, NULL, error);
}

void gic_pulse(const struct vm *vm, unsigned int spi)
{
	const uint32_t irq = KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (GIC_PRIVATE_INTERRUPTS + spi);

	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){ .irq = irq, .level = 1 });
	ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){ .irq = irq, .level = 0 });
}
