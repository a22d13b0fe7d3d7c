/* Four 16550A UARTs. Transmission is instant, and input waits on the host until the guest takes it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vm;

enum { UART_COUNT = 4, UART_INPUT_SIZE = 256 };

struct uart_state {
	uint8_t ier, fcr, lcr, mcr, scr, dll, dlm;
	bool transmitter_interrupt, interrupt_line;

	/* Each is one more than a vCPU's number, or 0. */
	uint8_t last_reader_of_lsr; /* 0 after any other access */
	uint8_t announced_to;       /* who was told that input is ready */

	uint16_t input_count;
	uint16_t break_at; /* one more than the place in `input` of a break, or 0 */
	uint8_t input[UART_INPUT_SIZE];
};

size_t uart_room(const struct vm *vm, unsigned int unit);

/* `count` must not exceed the room. */
void uart_receive(struct vm *vm, unsigned int unit, const uint8_t *bytes, size_t count);

/* A break takes the room of one byte. */
void uart_receive_break(struct vm *vm, unsigned int unit);
