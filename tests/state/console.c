/* The conversation with the test, over a polled UART. */
#include <linux/serial_reg.h>

#include "guest.h"

void say(const char *text)
{
	while (*text)
		out8(UART0_PORT, *text++);
}

static void say_hex(uint64_t value)
{
	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		out8(UART0_PORT, "0123456789abcdef"[value >> shift & 0xf]);
}

void report(const char *name, uint64_t value)
{
	say(name);
	say("=");
	say_hex(value);
	say(" ");
}

void report_nth(const char *name, uint64_t index, uint64_t value)
{
	say(name);
	say_hex(index);
	report("", value);
}

bool question_is_waiting(void)
{
	return in8(UART0_PORT + UART_LSR) & UART_LSR_DR;
}

void take_question(void)
{
	if (in8(UART0_PORT + UART_RX) == '!')
		scramble();
}

void await_question(void)
{
	while (!question_is_waiting())
		continue;
	take_question();
}

void answer_with(void (*answer)(void))
{
	say("ready\n");
	for (;;) {
		await_question();
		answer();
		say("\n");
	}
}
