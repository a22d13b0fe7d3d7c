/* The devices that only this machine has. */
#pragma once

#include "devices/machine.h"

extern const struct device_type pci_ecam_type, pl031_type, psci_type;

/* The PSCI device's state: what the kernel's command line says about how it resets. */
struct psci_state {
	bool warm_reset_is_panic;
};
