/* Scenarios for device accesses, memory and resets. */
#include <asm/bootparam.h>
#include <linux/serial_reg.h>

#include "guest.h"

enum { LARGE_PAGE_WRITABLE = 0x83, LARGE_PAGE_SIZE = 2 << 20, PAGE_SIZE = 4096, WINDOW = 1 << 30 };
enum { WARM_RESET = 0x1234, CONTROL_RESET = 0x0e };

/* The interrupt's cause shows in one read only, so a read that is repeated gets the wrong value. */
static unsigned int count_wrong_accesses(uint8_t value)
{
	volatile uint32_t *ioapic_select = (volatile uint32_t *)IOAPIC_ADDRESS;

	out8(UART1_PORT + UART_SCR, value);
	*ioapic_select = value;
	out8(UART1_PORT + UART_IER, 0);
	out8(UART1_PORT + UART_IER, UART_IER_THRI);
	return (in8(UART1_PORT + UART_SCR) != value) + (*ioapic_select != value) +
	       (in8(UART1_PORT + UART_IIR) != UART_IIR_THRI);
}

SCENARIO(scratch)
{
	uint64_t rounds = 0, wrong = 0;

	say("ready\n");
	for (;;) {
		wrong += count_wrong_accesses(rounds++);
		if (!question_is_waiting())
			continue;
		take_question();
		report("wrong", wrong);
		say("\n");
	}
}

/* Points the first page of the second gigabyte at `address`. */
static volatile uint64_t *map(uint64_t address)
{
	*(volatile uint64_t *)(BOOT_PAGE_TABLES + 3 * PAGE_SIZE) = address | LARGE_PAGE_WRITABLE;
	SET(cr3, BOOT_PAGE_TABLES);
	return (volatile uint64_t *)WINDOW;
}

static void count_in_high_ram(void)
{
	const struct boot_params *params = (struct boot_params *)BOOT_PARAMS;
	const struct boot_e820_entry *top = &params->e820_table[params->e820_entries - 1];

	report("start", top->addr);
	report("end", top->addr + top->size);
	report("below_hole", ++*map(MMIO_HOLE_START - LARGE_PAGE_SIZE));
	report("above_hole", ++*map(top->addr));
	report("top", ++*map(top->addr + top->size - LARGE_PAGE_SIZE));
}

SCENARIO(high_ram)
{
	answer_with(count_in_high_ram);
}

static void triple_fault(void)
{
	__asm__ volatile("ud2");
}

SCENARIO(triple_fault)
{
	triple_fault();
}

SCENARIO(warm_triple_fault)
{
	*(volatile uint16_t *)BIOS_RESET_FLAG = WARM_RESET;
	triple_fault();
}

SCENARIO(reset_control)
{
	out8(RESET_CONTROL_PORT, CONTROL_RESET);
	triple_fault();
}
