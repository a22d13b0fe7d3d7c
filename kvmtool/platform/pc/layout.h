/* The machine's addresses, ports and interrupt pins. The DSDT includes this too, hence the plain macros. */
#pragma once

#include "core/x86/addresses.h"

#define BIOS_RESET_FLAG 0x472
#define BOOT_GDT 0x500
#define BOOT_PARAMS 0x7000
#define BOOT_STACK 0x8ff0
#define BOOT_PAGE_TABLES 0x9000
#define FLAT_BINARY 0x10000
#define BOOT_COMMAND_LINE 0x20000
#define BASE_RAM_END 0x9fc00
#define ACPI_TABLES 0xe0000
#define VMGENID_ADDRESS 0xef000
#define RESET_VECTOR 0xffff0
#define EXTENDED_RAM 0x100000
#define MMIO_HOLE_START 0xd0000000
#define PCI_MEMORY_START 0xd0000000
#define PCI_MEMORY_LAST 0xd0ffffff
#define PCI_MEMORY_WINDOW 0x1000000
#define IOAPIC_ADDRESS 0xfec00000
#define MMIO_HOLE_END 0x100000000

#define NMI_STATUS_PORT 0x61
#define NMI_STATUS_TIMER_DONE 0x20
#define RESET_PORT 0x64
#define RESET_VALUE 0xfe
#define CMOS_PORT 0x70
#define PVPANIC_PORT 0x505
#define SLEEP_CONTROL_PORT 0x600
#define SLEEP_STATUS_PORT 0x601
#define SLEEP_TYPE_OFF 5
#define PCI_ADDRESS_PORT 0xcf8
#define RESET_CONTROL_PORT 0xcf9
#define PCI_DATA_PORT 0xcfc
#define PCI_PORTS_START 0xc000
#define PCI_PORTS_LAST 0xcfff
#define PCI_PORTS_SIZE 0x1000

#define UART0_PORT 0x3f8
#define UART1_PORT 0x2f8
#define UART2_PORT 0x3e8
#define UART3_PORT 0x2e8

#define UART0_PIN 4
#define UART1_PIN 3
#define UART2_PIN 6
#define UART3_PIN 7
#define VMGENID_PIN 5
