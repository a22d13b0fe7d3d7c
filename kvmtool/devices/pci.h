/* One PCI bus: a host bridge, and a function for each virtio device. All interrupts are MSI-X. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fields.h"

struct board;
struct machine;

enum { PCI_SLOTS = 32, PCI_MAX_VECTORS = 6, PCI_CONFIG_BYTES = 256 };

/* BAR 0 is memory, with the device's registers below the MSI-X structures. BAR 1 is a few ports. */
enum { PCI_MEMORY_BAR, PCI_PORT_BAR };
enum { PCI_MSIX_TABLE_AT = 0x1000, PCI_MSIX_PENDING_AT = 0x1800, PCI_MEMORY_SIZE = 0x2000, PCI_PORTS = 16 };

/* The addresses that a platform sets aside for the BARs. */
enum { PCI_MEMORY_WINDOW_SIZE = 0x1000000, PCI_PORTS_WINDOW_SIZE = 0x1000 };

struct msix_entry {
	uint32_t address_low, address_high, data, control;
};

struct pci_function {
	uint8_t config[PCI_CONFIG_BYTES];
	uint8_t last_capability, capabilities_end;
	uint16_t requester; /* its bus, slot and function */
	struct msix_entry vectors[PCI_MAX_VECTORS];
	uint32_t pending;
};

struct pci_identity {
	uint16_t vendor, device;
	uint32_t class;
};

void pci_function_init(struct pci_function *function, const struct board *board, unsigned int slot,
                       const struct pci_identity *identity);

/* Fills in the capability's link to the next one. */
void pci_add_capability(struct pci_function *function, const void *capability, uint8_t size);

/* A vector that the function lacks is ignored, and a masked one is kept until it is unmasked. */
void pci_interrupt(struct machine *machine, struct pci_function *function, unsigned int vector);

/* For the platform's way into configuration space. An access stays within one 32-bit word. */
uint32_t pci_read_config(struct machine *machine, unsigned int slot, unsigned int offset);
void pci_write_config(struct machine *machine, unsigned int slot, unsigned int offset, unsigned int size,
                      uint64_t value);

/* A load follows pci_function_init(). */
extern const struct field pci_function_fields[];
