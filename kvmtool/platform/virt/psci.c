/* The ways in which a guest kernel ends its machine: PSCI's power-off and reset, which KVM takes, and
 * pvpanic. */
#include "platform/platform.h"
#include "platform/virt/devices.h"
#include "platform/virt/layout.h"

enum { PANICKED = 1 };

static void panic(struct machine *machine)
{
	machine->host->end(machine, EXIT_GUEST_PANIC, "the guest kernel panicked");
}

/* Linux asks for a warm reset with SYSTEM_RESET2, and for a cold one with SYSTEM_RESET. */
void platform_serve_shutdown(struct machine *machine, const struct vcpu *vcpu)
{
	const struct psci_state *psci = machine_find(machine, &psci_type, 0)->state;
	const struct kvm_run *run = vcpu->run;

	if (run->system_event.type == KVM_SYSTEM_EVENT_SHUTDOWN)
		machine->host->end(machine, 0, "power-off");
	else if (psci->warm_reset_is_panic &&
	         run->system_event.data[0] & KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2)
		panic(machine);
	else
		machine->host->end(machine, 0, "reset");
}

static uint64_t pvpanic_read(struct device *device, uint64_t offset, const struct access *access)
{
	(void)device, (void)offset, (void)access;
	return PANICKED;
}

static void pvpanic_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	(void)offset, (void)access;
	if (value & PANICKED)
		panic(device->machine);
}

static const struct field psci_state_fields[] = { SAVED(psci_state, warm_reset_is_panic, 2), NOT_SAVED() };

const struct device_type psci_type = {
	.state_size = sizeof(struct psci_state),
	.fields = psci_state_fields,
	.attach = device_attach_nothing,
	.windows = { { PVPANIC_SIZE, pvpanic_read, pvpanic_write } },
};
