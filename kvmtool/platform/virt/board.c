/* An arm64 machine with no firmware but PSCI. device_tree.c tells the guest the same. */
#include <assert.h>

#include "core/arm64/gic.h"
#include "devices/uart.h"
#include "platform/platform.h"
#include "platform/virt/devices.h"
#include "platform/virt/layout.h"
#include "protocol/fork_port_abi.h"

#define MEMORY(start)                                                                                        \
	{                                                                                                    \
		SPACE_MEMORY, start                                                                          \
	}
#define FORK_PAGE(offset) MEMORY(FORK_PAGE_ADDRESS + (offset))
#define UART(number)                                                                                         \
	{                                                                                                    \
		&uart_type, .windows = { MEMORY(UART_ADDRESS + (number)*UART_STRIDE) },                      \
			    .pin = UART_FIRST_SPI + (number), .unit = (number)                               \
	}

static_assert(UART_COUNT == 4, "the saved format has these");

/* The order of those with state is part of the saved format. */
static const struct placement placements[] = {
	{ &pci_windows_type,
	  .windows = { MEMORY(PCI_PORTS_ADDRESS + PCI_FIRST_PORT), MEMORY(PCI_MEMORY_ADDRESS) } },
	UART(0),
	UART(1),
	UART(2),
	UART(3),
	{ &fork_port_type, .windows = { FORK_PAGE(FORK_PAGE_CLASSIC), FORK_PAGE(FORK_PAGE_REQUEST),
	                                FORK_PAGE(FORK_PAGE_SEED) } },
	{ &vmgenid_type, .windows = { MEMORY(VMGENID_ADDRESS) }, .pin = VMGENID_SPI },
	{ &psci_type, .windows = { MEMORY(PVPANIC_ADDRESS) } },
	{ &pci_ecam_type, .windows = { MEMORY(PCI_CONFIG_ADDRESS) } },
	{ &pl031_type, .windows = { MEMORY(RTC_ADDRESS) } },
	{ 0 },
};

static void interrupt(struct machine *machine, unsigned int pin)
{
	gic_pulse(machine->vm, pin);
}

const struct board platform_board = {
	.placements = placements,
	.ram_hole_start = 0,
	.ram_hole_end = RAM_ADDRESS,
	.pci_memory_start = PCI_MEMORY_ADDRESS,
	.pci_ports_start = PCI_FIRST_PORT,
	.interrupt = interrupt,
};
