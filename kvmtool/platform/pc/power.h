/* The ways in which a guest kernel ends its machine: power-off, reset and panic. */
#pragma once

#include <stdbool.h>

struct vm;

/* What the kernel's command line says about how it resets. */
struct power_state {
	bool warm_reset_is_panic, triple_fault_is_reset;
};

/* Ends the VM, as after a panic if the guest marked the reset as following one. */
void power_reset(struct vm *vm);
