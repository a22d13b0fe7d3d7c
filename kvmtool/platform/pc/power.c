/* The ways in which a guest kernel ends its machine: power-off, reset and panic. */
#include <string.h>

#include "platform/pc/devices.h"
#include "platform/pc/layout.h"
#include "platform/platform.h"

enum { SLEEP_ENABLE = 1 << 5, SLEEP_TYPE_SHIFT = 2, SLEEP_TYPE_MASK = 7, WARM_RESET = 0x1234, PANICKED = 1 };
enum { CONTROL_RESET_CPU = 1 << 2 };

static void panic(struct machine *machine)
{
	machine->host->end(machine, EXIT_GUEST_PANIC, "the guest kernel panicked");
}

static uint64_t read_zero(struct device *device, uint64_t offset, const struct access *access)
{
	(void)device, (void)offset, (void)access;
	return 0;
}

static void sleep_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	(void)access;
	if (offset == 0 && value & SLEEP_ENABLE &&
	    (value >> SLEEP_TYPE_SHIFT & SLEEP_TYPE_MASK) == SLEEP_TYPE_OFF)
		device->machine->host->end(device->machine, 0, "power-off");
}

/* Linux leaves a flag for the BIOS that says which kind of reset it wants. */
static void power_reset(const struct device *device)
{
	const struct power_state *power = device->state;
	struct machine *machine = device->machine;
	uint16_t flag;

	memcpy(&flag, ram_at(&machine->vm->ram, BIOS_RESET_FLAG, sizeof(flag)), sizeof(flag));
	if (flag == WARM_RESET && power->warm_reset_is_panic)
		panic(machine);
	else
		machine->host->end(machine, 0, "reset");
}

void platform_serve_shutdown(struct machine *machine, const struct vcpu *vcpu)
{
	const struct device *device = machine_find(machine, &power_type, 0);
	const struct power_state *power = device->state;
	char reason[32];

	snprintf(reason, sizeof(reason), "vCPU %u triple-faulted", vcpu->index);
	if (power->triple_fault_is_reset)
		power_reset(device);
	else
		machine->host->end(machine, EXIT_VCPU_FAILURE, reason);
}

static void reset_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	(void)offset, (void)access;
	if ((uint8_t)value == RESET_VALUE)
		power_reset(device);
}

static void reset_control_write(struct device *device, uint64_t offset, const struct access *access,
                                uint64_t value)
{
	(void)offset, (void)access;
	if (value & CONTROL_RESET_CPU)
		power_reset(device);
}

/* No NMI comes from a hardware error. The bit that is set ends any wait for the PIT that is not there. */
static uint64_t nmi_status_read(struct device *device, uint64_t offset, const struct access *access)
{
	(void)device, (void)offset, (void)access;
	return NMI_STATUS_TIMER_DONE;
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

/* A kernel with EFI support resets a hardware-reduced machine by jumping to the firmware's reset vector. */
static int power_attach(struct device *device, enum attach_reason reason, struct error *error)
{
	/* mov $RESET_VALUE, %al; out %al, $RESET_PORT; hlt */
	static const uint8_t firmware[] = { 0xb0, RESET_VALUE, 0xe6, RESET_PORT, 0xf4 };

	(void)error;
	if (reason == ATTACH_BOOT)
		memcpy(ram_at(&device->machine->vm->ram, RESET_VECTOR, sizeof(firmware)), firmware,
		       sizeof(firmware));
	return 0;
}

static const struct field power_state_fields[] = {
	SAVED(power_state, warm_reset_is_panic, 1),
	SAVED(power_state, triple_fault_is_reset, 1),
	NOT_SAVED(),
};

const struct device_type power_type = {
	.state_size = sizeof(struct power_state),
	.fields = power_state_fields,
	.attach = power_attach,
	.windows = { { 2, read_zero, sleep_write },
	             { 1, read_zero, reset_write },
	             { 1, read_zero, reset_control_write },
	             { 1, pvpanic_read, pvpanic_write },
	             { 1, nmi_status_read, NULL } },
};
