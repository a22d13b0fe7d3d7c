/* The ways in which a guest kernel ends its machine: power-off, reset and panic. */
#include <string.h>

#include "vm/vm.h"
#include "x86/layout.h"

enum { SLEEP_ENABLE = 1 << 5, SLEEP_TYPE_SHIFT = 2, SLEEP_TYPE_MASK = 7, WARM_RESET = 0x1234, PANICKED = 1 };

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
static void reset_write(struct vm *vm, const struct access *access, uint64_t value)
{
	uint16_t flag;

	(void)access;
	if ((uint8_t)value != RESET_VALUE)
		return;
	memcpy(&flag, ram_at(&vm->ram, BIOS_RESET_FLAG, sizeof(flag)), sizeof(flag));
	if (flag == WARM_RESET && vm->devices.power.warm_reset_is_panic)
		panic(vm);
	else
		vm_end(vm, 0, "reset");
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

const struct device power_device = {
	.attach = attach_nothing,
	.ranges =
		(const struct io_range[]){
			{ SPACE_PORT, SLEEP_CONTROL_PORT, 2, read_zero, sleep_write, 0 },
			{ SPACE_PORT, RESET_PORT, 1, read_zero, reset_write, 0 },
			{ SPACE_PORT, PVPANIC_PORT, 1, pvpanic_read, pvpanic_write, 0 },
			{ 0 },
		},
};
