/* The devices that only a PC has. */
#pragma once

#include "devices/machine.h"

extern const struct device_type cmos_type, ioapic_type, pci_ports_type, power_type;

void ioapic_pulse(struct machine *machine, unsigned int pin);

/* The power device's state: what the kernel's command line says about how it resets. */
struct power_state {
	bool warm_reset_is_panic, triple_fault_is_reset;
};
