/*
 * A bare-metal guest that writes to 100 pages at each byte on its console, and answers with a dot.
 *
 *   s   the same pages each time
 *   r   pages at random in the first 256 MiB
 *   l   the same pages, in a loop of 200 rewinds that it asks for itself
 */
#include <linux/serial_reg.h>
#include <stdint.h>
#include <stdnoreturn.h>

#include "platform/pc/layout.h"
#include "protocol/fork_port_abi.h"

#define SPARE_RAM ((volatile uint8_t *)0x200000)

enum { PAGE = 4096, PAGES = 100, STRIDE = 640, LOOPS = 200 };

static uint8_t read_uart(uint16_t offset)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(UART0_PORT + offset));
	return value;
}

static uint32_t ask(uint16_t port, uint32_t request)
{
	__asm__ volatile("inl %%dx, %%eax" : "+a"(request) : "c"(0), "d"(port) : "memory");
	return request;
}

static void scribble(uint32_t shift)
{
	for (uint64_t i = 0; i < PAGES; i++)
		SPARE_RAM[(i * STRIDE + shift) * PAGE + PAGE / 2]++;
}

__attribute__((force_align_arg_pointer)) noreturn void start(void)
{
	uint8_t command;
	uint32_t rewinds;

	while (!(read_uart(UART_LSR) & UART_LSR_DR))
		continue;
	command = read_uart(UART_RX);
	rewinds = command == 'l' ? ask(REQUEST_PORT, REQUEST_CHECKPOINT) : LOOPS;
	scribble(command == 'r' ? ask(SEED_PORT, 0) % STRIDE : 0);
	if (rewinds < LOOPS)
		ask(REQUEST_PORT, REQUEST_REWIND);
	__asm__ volatile("outb %0, %1" : : "a"((uint8_t)(rewinds == LOOPS ? '.' : '!')), "d"(UART0_PORT));
	for (;;)
		__asm__ volatile("cli; hlt");
}
