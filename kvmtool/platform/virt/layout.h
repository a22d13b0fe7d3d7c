/* The machine's addresses and shared interrupts. The GIC's are in core/arm64/addresses.h. */
#pragma once

#include "core/arm64/addresses.h"

enum {
	UART_ADDRESS = 0x9000000,
	UART_STRIDE = 0x1000,
	/* The fork page lies here; see protocol/fork_port_abi.h. */
	RTC_ADDRESS = 0x9020000,
	RTC_SIZE = 0x1000,
	PVPANIC_ADDRESS = 0x9030000,
	PVPANIC_SIZE = 2,

	PCI_MEMORY_ADDRESS = 0x10000000,
	/* PCI's ports appear as memory. Linux gives no device one of the first 4096. */
	PCI_PORTS_ADDRESS = 0x3eff0000,
	PCI_PORTS_SIZE = 0x10000,
	PCI_FIRST_PORT = 0x1000,
	PCI_CONFIG_ADDRESS = 0x3f000000,
	PCI_CONFIG_SIZE = 0x100000,

	/* Linux maps the VMGENID as a device, so the device tree leaves its page out of RAM. */
	RAM_ADDRESS = 0x40000000,
	VMGENID_ADDRESS = RAM_ADDRESS,
	USABLE_RAM_ADDRESS = RAM_ADDRESS + 0x10000,
	TREE_ADDRESS = USABLE_RAM_ADDRESS,
	TREE_SIZE = 0x10000,
	ELF_LOWEST_ADDRESS = TREE_ADDRESS + TREE_SIZE,
	IMAGE_ADDRESS = RAM_ADDRESS + 0x200000,
};

enum { UART_FIRST_SPI = 0, VMGENID_SPI = 4 };
