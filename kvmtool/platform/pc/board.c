/* A PC with no PIC, PIT or firmware. dsdt.asl tells the guest the same. */
#include <assert.h>

#include "devices/uart.h"
#include "platform/pc/devices.h"
#include "platform/pc/layout.h"
#include "platform/platform.h"
#include "protocol/fork_port_abi.h"

#define PORT(start)                                                                                          \
	{                                                                                                    \
		SPACE_PORT, start                                                                            \
	}
#define MEMORY(start)                                                                                        \
	{                                                                                                    \
		SPACE_MEMORY, start                                                                          \
	}

static_assert(IOAPIC_PINS == 24 && UART_COUNT == 4, "the saved format has these");
static_assert(PCI_MEMORY_WINDOW == PCI_MEMORY_WINDOW_SIZE && PCI_PORTS_SIZE == PCI_PORTS_WINDOW_SIZE,
              "the DSDT describes the bus's windows");

/* The IOAPIC is before all that can interrupt. The order of those with state is part of the saved format. */
static const struct placement placements[] = {
	{ &ioapic_type, .windows = { MEMORY(IOAPIC_ADDRESS) } },
	{ &pci_windows_type, .windows = { PORT(PCI_PORTS_START), MEMORY(PCI_MEMORY_START) } },
	{ &uart_type, .windows = { PORT(UART0_PORT) }, .pin = UART0_PIN, .unit = 0 },
	{ &uart_type, .windows = { PORT(UART1_PORT) }, .pin = UART1_PIN, .unit = 1 },
	{ &uart_type, .windows = { PORT(UART2_PORT) }, .pin = UART2_PIN, .unit = 2 },
	{ &uart_type, .windows = { PORT(UART3_PORT) }, .pin = UART3_PIN, .unit = 3 },
	{ &fork_port_type, .windows = { PORT(CLASSIC_PORT), PORT(REQUEST_PORT), PORT(SEED_PORT) } },
	{ &vmgenid_type, .windows = { MEMORY(VMGENID_ADDRESS) }, .pin = VMGENID_PIN },
	{ &power_type, .windows = { PORT(SLEEP_CONTROL_PORT), PORT(RESET_PORT), PORT(RESET_CONTROL_PORT),
	                            PORT(PVPANIC_PORT), PORT(NMI_STATUS_PORT) } },
	{ &pci_ports_type, .windows = { PORT(PCI_ADDRESS_PORT), PORT(PCI_DATA_PORT) } },
	{ &cmos_type, .windows = { PORT(CMOS_PORT) } },
	{ 0 },
};

const struct board platform_board = {
	.placements = placements,
	.ram_hole_start = MMIO_HOLE_START,
	.ram_hole_end = MMIO_HOLE_END,
	.pci_memory_start = PCI_MEMORY_START,
	.pci_ports_start = PCI_PORTS_START,
	.interrupt = ioapic_pulse,
};
