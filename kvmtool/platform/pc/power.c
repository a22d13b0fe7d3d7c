#include "platform/pc/power.h"

#include <string.h>

#include "monitor/monitor.h"
#include "platform/pc/layout.h"

enum { SLEEP_ENABLE = 1 << 5, SLEEP_TYPE_SHIFT = 2, SLEEP_TYPE_MASK = 7, WARM_RESET = 0x1234, PANICKED = 1 };
enum { CONTROL_RESET_CPU = 1 << 2 };

static void panic(struct vm *vm)
{
	vm_end(vm, EXIT_GUEST_PANIC, "the guest kernel panicked");
}

static uint64_t read_zero(struct vm *vm, const struct access *access)
{
	(void)vm, (void)access;
	return 0;
}

static void sleep_write(struct vm *vm, const struct access *access, uint64_t value)
{
	if (access->offset == 0 && value & SLEEP_ENABLE &&
	    (value >> SLEEP_TYPE_SHIFT & SLEEP_TYPE_MASK) == SLEEP_TYPE_OFF)
		vm_end(vm, 0, "power-off");
}

/* Linux leaves a flag for the BIOS that says which kind of reset it wants. */
void power_reset(struct vm *vm)
{
	uint16_t flag;

	memcpy(&flag, ram_at(&vm->ram, BIOS_RESET_FLAG, sizeof(flag)), sizeof(flag));
	if (flag == WARM_RESET && vm->devices.power.warm_reset_is_panic)
		panic(vm);
	else
		vm_end(vm, 0, "reset");
}

static void reset_write(struct vm *vm, const struct access *access, uint64_t value)
{
	(void)access;
	if ((uint8_t)value == RESET_VALUE)
		power_reset(vm);
}

static void reset_control_write(struct vm *vm, const struct access *access, uint64_t value)
{
	(void)access;
	if (value & CONTROL_RESET_CPU)
		power_reset(vm);
}

/* No NMI comes from a hardware error. The bit that is set ends any wait for the PIT that is not there. */
static uint64_t nmi_status_read(struct vm *vm, const struct access *access)
{
	(void)vm, (void)access;
	return NMI_STATUS_TIMER_DONE;
}

static uint64_t pvpanic_read(struct vm *vm, const struct access *access)
{
	(void)vm, (void)access;
	return PANICKED;
}

static void pvpanic_write(struct vm *vm, const struct access *access, uint64_t value)
{
	(void)access;
	if (value & PANICKED)
		panic(vm);
}

/* A kernel with EFI support resets a hardware-reduced machine by jumping to the firmware's first instruction.
 */
static int power_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	/* mov $RESET_VALUE, %al; out %al, $RESET_PORT; hlt */
	static const uint8_t firmware[] = { 0xb0, RESET_VALUE, 0xe6, RESET_PORT, 0xf4 };

	(void)error;
	if (reason == ATTACH_BOOT)
		memcpy(ram_at(&vm->ram, RESET_VECTOR, sizeof(firmware)), firmware, sizeof(firmware));
	return 0;
}

const struct device power_device = {
	.attach = power_attach,
	.ranges =
		(const struct io_range[]){
			{ SPACE_PORT, SLEEP_CONTROL_PORT, 2, read_zero, sleep_write, 0 },
			{ SPACE_PORT, RESET_PORT, 1, read_zero, reset_write, 0 },
			{ SPACE_PORT, RESET_CONTROL_PORT, 1, read_zero, reset_control_write, 0 },
			{ SPACE_PORT, PVPANIC_PORT, 1, pvpanic_read, pvpanic_write, 0 },
			{ SPACE_PORT, NMI_STATUS_PORT, 1, nmi_status_read, NULL, 0 },
			{ 0 },
		},
};
