#include "devices/uart.h"

#include <linux/serial_reg.h>
#include <string.h>

#include "monitor/monitor.h"
#include "platform/pc/layout.h"

enum { REGISTERS = 8, IIR_FIFOS_ENABLED = 0xc0, IER_MASK = 0x0f, MCR_MASK = 0x1f };

static uint8_t interrupt_cause(const struct uart_state *uart)
{
	if (uart->ier & UART_IER_RDI && uart->input_count)
		return UART_IIR_RDI;
	if (uart->ier & UART_IER_THRI && uart->transmitter_interrupt)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_interrupt(struct vm *vm, unsigned int unit)
{
	static const uint8_t pins[UART_COUNT] = { UART0_PIN, UART1_PIN, UART2_PIN, UART3_PIN };
	struct uart_state *uart = &vm->devices.uarts[unit];
	bool line = interrupt_cause(uart) != UART_IIR_NO_INT;

	if (line && !uart->interrupt_line)
		ioapic_pulse(vm, pins[unit]);
	uart->interrupt_line = line;
}

size_t uart_room(const struct vm *vm, unsigned int unit)
{
	return UART_INPUT_SIZE - vm->devices.uarts[unit].input_count;
}

void uart_receive(struct vm *vm, unsigned int unit, const uint8_t *bytes, size_t count)
{
	struct uart_state *uart = &vm->devices.uarts[unit];

	memcpy(uart->input + uart->input_count, bytes, count);
	uart->input_count += count;
	update_interrupt(vm, unit);
}

void uart_receive_break(struct vm *vm, unsigned int unit)
{
	vm->devices.uarts[unit].break_at = vm->devices.uarts[unit].input_count + 1;
	uart_receive(vm, unit, &(uint8_t){ 0 }, 1);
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

static uint8_t read_input(struct vm *vm, unsigned int unit, uint8_t reader)
{
	struct uart_state *uart = &vm->devices.uarts[unit];
	uint8_t byte = uart->input[0];

	if (!uart->input_count || !(uart->announced_to == reader || uart->ier & UART_IER_RDI))
		return 0;
	uart->announced_to = 0;
	uart->break_at -= uart->break_at > 0;
	memmove(uart->input, uart->input + 1, --uart->input_count);
	if (!uart->input_count)
		console_input_drained(vm);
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

static uint8_t read_register(struct vm *vm, unsigned int unit, uint64_t offset, uint8_t reader)
{
	struct uart_state *uart = &vm->devices.uarts[unit];
	bool divisor = uart->lcr & UART_LCR_DLAB;

	switch (offset) {
	case UART_RX:
		return divisor ? uart->dll : read_input(vm, unit, reader);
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

static uint64_t uart_read(struct vm *vm, const struct access *access)
{
	uint8_t reader = access->vcpu->index + 1;
	uint8_t value = read_register(vm, access->unit, access->offset, reader);

	vm->devices.uarts[access->unit].last_reader_of_lsr = access->offset == UART_LSR ? reader : 0;
	update_interrupt(vm, access->unit);
	return value;
}

static void transmit(struct vm *vm, unsigned int unit, uint8_t byte)
{
	struct uart_state *uart = &vm->devices.uarts[unit];

	if (!(uart->mcr & UART_MCR_LOOP))
		console_output(vm, unit, &byte, 1);
	else if (uart_room(vm, unit))
		uart_receive(vm, unit, &byte, 1);
	uart->transmitter_interrupt = true;
}

static void enable_interrupts(struct uart_state *uart, uint8_t value)
{
	if (value & ~uart->ier & UART_IER_THRI)
		uart->transmitter_interrupt = true;
	uart->ier = value & IER_MASK;
}

static void uart_write(struct vm *vm, const struct access *access, uint64_t value)
{
	struct uart_state *uart = &vm->devices.uarts[access->unit];
	bool divisor = uart->lcr & UART_LCR_DLAB;

	switch (access->offset) {
	case UART_TX:
		if (divisor)
			uart->dll = value;
		else
			transmit(vm, access->unit, value);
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
	update_interrupt(vm, access->unit);
}

/* Waiting input was meant for the source, or the guest before a rewind. Only a byte that is about to be read
 * stays. */
static int uart_attach(struct vm *vm, enum attach_reason reason, struct error *error)
{
	(void)reason, (void)error;
	console_drop_input(vm);
	for (unsigned int unit = 0; unit < UART_COUNT; unit++) {
		vm->devices.uarts[unit].input_count = vm->devices.uarts[unit].announced_to != 0;
		vm->devices.uarts[unit].break_at = 0;
		update_interrupt(vm, unit);
	}
	return 0;
}

const struct device uart_device = {
	.attach = uart_attach,
	.ranges =
		(const struct io_range[]){
			{ SPACE_PORT, UART0_PORT, REGISTERS, uart_read, uart_write, 0 },
			{ SPACE_PORT, UART1_PORT, REGISTERS, uart_read, uart_write, 1 },
			{ SPACE_PORT, UART2_PORT, REGISTERS, uart_read, uart_write, 2 },
			{ SPACE_PORT, UART3_PORT, REGISTERS, uart_read, uart_write, 3 },
			{ 0 },
		},
};
