/*
 * A bare-metal guest that obeys its first UART, and halts in between. A command is a letter, which a decimal
 * argument may precede; obey() lists them.
 */
#include <linux/serial_reg.h>
#include <stdint.h>
#include <stdnoreturn.h>

#include "bare_metal.h"

#define SPARE_RAM ((volatile uint8_t *)(RAM + 0x200000UL))

enum { REQUEST_FORK = 1, REQUEST_DONE = 2 };

static volatile uint32_t remembered;
static uint64_t place; /* the address or port for the capital letters */

static void print(uintptr_t uart, const char *text)
{
	while (*text)
		out(uart, *text++);
}

static void report(const char *label, int64_t value)
{
	char digits[24], *at = digits + sizeof(digits);
	uint64_t rest = value < 0 ? -value : value;

	*--at = '\0';
	*--at = '\n';
	do {
		*--at = (char)('0' + rest % 10);
	} while (rest /= 10);
	print(CONSOLE, label);
	print(CONSOLE, value < 0 ? " -" : " ");
	print(CONSOLE, at);
}

/* Only the console has an interrupt. The others are polled. */
static uint8_t receive(uintptr_t uart)
{
	while (!(in(uart + UART_LSR) & UART_LSR_DR))
		if (uart == CONSOLE)
			await_interrupt();
	return in(uart);
}

static uint32_t hash_input(uint32_t count)
{
	uint32_t hash = 0;

	while (count--)
		hash = hash * 31 + receive(CONSOLE);
	return hash;
}

static uint32_t sum_pages(uint32_t count)
{
	uint32_t sum = 0;

	for (uint64_t page = 0; page < count; page++)
		sum += SPARE_RAM[page << 12];
	return sum;
}

static void obey(uint8_t command, uint32_t n)
{
	switch (command) {
	case 'A':
		place = n;
		break;
	case 'B':
		*(volatile uint8_t *)place = n;
		break;
	case 'H':
		*(volatile uint16_t *)place = n;
		break;
	case 'I':
		report("got", (uint32_t)ask(place, 0, 0));
		break;
	case 'O':
		out32(place, n);
		break;
	case 'P': /* dirties n pages */
		for (uint64_t page = 0; page < n; page++)
			SPARE_RAM[page << 12]++;
		report("dirtied", n);
		break;
	case 'R':
		report("got", *(volatile uint32_t *)place);
		break;
	case 'S':
		report("summed", sum_pages(n));
		break;
	case 'T':
		report("interrupts", device_interrupts);
		break;
	case 'W':
		*(volatile uint32_t *)place = n;
		place += sizeof(n);
		break;
	case 'a':
		report("answer", ask(REQUEST_PORT, n, 0));
		break;
	case 'b': /* a fork bomb */
		for (;;)
			ask(REQUEST_PORT, REQUEST_FORK, n);
	case 'c':
		report("hash", hash_input(n));
		break;
	case 'd':
		report("done", ask(REQUEST_PORT, REQUEST_DONE, n));
		break;
	case 'f':
		report("fork", ask(REQUEST_PORT, REQUEST_FORK, n));
		break;
	case 'g':
		report("value", remembered);
		break;
	case 'h':
		print(CONSOLE, "deaf\n");
		halt();
	case 'i':
		report("read", in(CLASSIC_PORT));
		break;
	case 'k':
		while (n--)
			report("key", receive(CONSOLE));
		break;
	case 'l':
		report("heard", receive(uarts[n % 4]));
		break;
	case 'm': /* dirties n MiB */
		for (uint64_t mib = 0; mib < n; mib++)
			SPARE_RAM[mib << 20] = 1;
		report("dirtied", n);
		break;
	case 'n':
		report("seed", (uint32_t)ask(SEED_PORT, 0, 0));
		break;
	case 'o':
		out(CLASSIC_PORT, n);
		report("wrote", n);
		break;
	case 'p':
		report("pong", n);
		break;
	case 'r':
		reset_machine();
		halt();
	case 's':
		power_off();
		halt();
	case 't':
		crash();
	case 'u':
		print(uarts[n % 4], "hello\n");
		break;
	case 'v':
		remembered = n;
		break;
	case 'w':
		for (uint32_t line = 0; line < n; line++)
			report("line", line);
		break;
	case 'x':
		report("unclaimed", in(UNCLAIMED_PORT));
		break;
	default:
		break;
	}
}

ENTRY void start(void)
{
	uint32_t argument = 0;

	enable_input_interrupt();
	print(CONSOLE, "ready\n");
	for (;;) {
		uint8_t key = receive(CONSOLE);

		if (key >= '0' && key <= '9') {
			argument = argument * 10 + key - '0';
		} else {
			obey(key, argument);
			argument = 0;
		}
	}
}
