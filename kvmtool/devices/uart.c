#include "devices/uart.h"

#include <linux/serial_reg.h>
#include <string.h>

#include "devices/machine.h"

enum { REGISTERS = 8, IIR_FIFOS_ENABLED = 0xc0, IER_MASK = 0x0f, MCR_MASK = 0x1f };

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

static uint8_t interrupt_cause(const struct uart_state *uart)
{
	if (uart->ier & UART_IER_RDI && uart->input_count)
		return UART_IIR_RDI;
	if (uart->ier & UART_IER_THRI && uart->transmitter_interrupt)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_interrupt(struct device *device)
{
	struct uart_state *uart = device->state;
	bool line = interrupt_cause(uart) != UART_IIR_NO_INT;

	if (line && !uart->interrupt_line)
		device_interrupt(device);
	uart->interrupt_line = line;
}

size_t uart_room(const struct device *device)
{
	const struct uart_state *uart = device->state;

	return UART_INPUT_SIZE - uart->input_count;
}

void uart_receive(struct device *device, const uint8_t *bytes, size_t count)
{
	struct uart_state *uart = device->state;

	memcpy(uart->input + uart->input_count, bytes, count);
	uart->input_count += count;
	update_interrupt(device);
}

bool uart_has_break(const struct device *device)
{
	const struct uart_state *uart = device->state;

	return uart->break_at;
}

void uart_receive_break(struct device *device)
{
	struct uart_state *uart = device->state;

	uart->break_at = uart->input_count + 1;
	uart_receive(device, &(uint8_t){ 0 }, 1);
}

/*
 * A driver that is starting up discards what it finds, which would lose input that was piped in before boot.
 * So input shows only to a guest that has asked for its interrupt, or to a vCPU that is polling for it.
 */
static uint8_t read_line_status(struct uart_state *uart, uint8_t reader)
{
	bool ready = uart->input_count && (uart->ier & UART_IER_RDI || uart->last_reader_of_lsr == reader);

	if (ready || uart->announced_to == reader)
		uart->announced_to = ready ? reader : 0;
	return UART_LSR_THRE | UART_LSR_TEMT | (ready ? UART_LSR_DR : 0) |
	       (ready && uart->break_at == 1 ? UART_LSR_BI : 0);
}

static uint8_t read_input(struct device *device, uint8_t reader)
{
	struct uart_state *uart = device->state;
	uint8_t byte = uart->input[0];

	if (!uart->input_count || !(uart->announced_to == reader || uart->ier & UART_IER_RDI))
		return 0;
	uart->announced_to = 0;
	uart->break_at -= uart->break_at > 0;
	memmove(uart->input, uart->input + 1, --uart->input_count);
	if (!uart->input_count)
		device->machine->host->input_drained(device->machine);
	return byte;
}

static uint8_t read_interrupt_cause(struct uart_state *uart)
{
	uint8_t cause = interrupt_cause(uart);

	if (cause == UART_IIR_THRI)
		uart->transmitter_interrupt = false;
	return cause | (uart->fcr & UART_FCR_ENABLE_FIFO ? IIR_FIFOS_ENABLED : 0);
}

static uint8_t read_modem_status(const struct uart_state *uart)
{
	if (!(uart->mcr & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;
	return (uart->mcr & UART_MCR_DTR ? UART_MSR_DSR : 0) | (uart->mcr & UART_MCR_RTS ? UART_MSR_CTS : 0) |
	       (uart->mcr & UART_MCR_OUT1 ? UART_MSR_RI : 0) | (uart->mcr & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

static uint8_t read_register(struct device *device, uint64_t offset, uint8_t reader)
{
	struct uart_state *uart = device->state;
	bool divisor = uart->lcr & UART_LCR_DLAB;

	switch (offset) {
	case UART_RX:
		return divisor ? uart->dll : read_input(device, reader);
	case UART_IER:
		return divisor ? uart->dlm : uart->ier;
	case UART_IIR:
		return read_interrupt_cause(uart);
	case UART_LCR:
		return uart->lcr;
	case UART_MCR:
		return uart->mcr;
	case UART_LSR:
		return read_line_status(uart, reader);
	case UART_MSR:
		return read_modem_status(uart);
	default:
		return uart->scr;
	}
}

static uint64_t uart_read(struct device *device, uint64_t offset, const struct access *access)
{
	struct uart_state *uart = device->state;
	uint8_t reader = access->vcpu->index + 1;
	uint8_t value = read_register(device, offset, reader);

	uart->last_reader_of_lsr = offset == UART_LSR ? reader : 0;
	update_interrupt(device);
	return value;
}

static void transmit(struct device *device, uint8_t byte)
{
	struct uart_state *uart = device->state;

	if (!(uart->mcr & UART_MCR_LOOP))
		device->machine->host->output(device->machine, device->placement->unit, &byte, 1);
	else if (uart_room(device))
		uart_receive(device, &byte, 1);
	uart->transmitter_interrupt = true;
}

static void enable_interrupts(struct uart_state *uart, uint8_t value)
{
	if (value & ~uart->ier & UART_IER_THRI)
		uart->transmitter_interrupt = true;
	uart->ier = value & IER_MASK;
}

static void uart_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	struct uart_state *uart = device->state;
	bool divisor = uart->lcr & UART_LCR_DLAB;

	(void)access;
	switch (offset) {
	case UART_TX:
		if (divisor)
			uart->dll = value;
		else
			transmit(device, value);
		break;
	case UART_IER:
		if (divisor)
			uart->dlm = value;
		else
			enable_interrupts(uart, value);
		break;
	case UART_FCR:
		uart->fcr = value;
		break;
	case UART_LCR:
		uart->lcr = value;
		break;
	case UART_MCR:
		uart->mcr = value & MCR_MASK;
		break;
	case UART_SCR:
		uart->scr = value;
		break;
	default:
		break;
	}
	uart->last_reader_of_lsr = 0;
	update_interrupt(device);
}

/*
 * Drops waiting input, which was meant for a clone's source or for the guest before a rewind. Only a byte
 * that the guest is about to read stays.
 */
static int uart_attach(struct device *device, enum attach_reason reason, struct error *error)
{
	struct uart_state *uart = device->state;

	(void)reason, (void)error;
	uart->input_count = uart->announced_to != 0;
	uart->break_at = 0;
	update_interrupt(device);
	return 0;
}

/* Of the input, attaching keeps only the first byte. */
static const struct field uart_state_fields[] = {
	SAVED(uart_state, ier, 1),
	SAVED(uart_state, fcr, 1),
	SAVED(uart_state, lcr, 1),
	SAVED(uart_state, mcr, 1),
	SAVED(uart_state, scr, 1),
	SAVED(uart_state, dll, 1),
	SAVED(uart_state, dlm, 1),
	SAVED(uart_state, transmitter_interrupt, 1),
	SAVED(uart_state, interrupt_line, 1),
	SAVED(uart_state, last_reader_of_lsr, 1),
	SAVED(uart_state, announced_to, 1),
	SAVED(uart_state, input[0], 1),
	NOT_SAVED(input_count, break_at),
};

const struct device_type uart_type = {
	.state_size = sizeof(struct uart_state),
	.fields = uart_state_fields,
	.attach = uart_attach,
	.windows = { { REGISTERS, uart_read, uart_write } },
};
