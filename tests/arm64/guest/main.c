#include <linux/serial_reg.h>

#include "guest.h"

static command *const commands[128] = {
	['S'] = set_system_registers,
	['s'] = digest_system_registers,
	['V'] = set_vectors,
	['v'] = digest_vectors,
	['b'] = vector_bytes,
	['K'] = set_keys,
	['k'] = digest_signatures,
	['T'] = arm_timer,
	['t'] = read_counter,
	['z'] = counter_hz,
	['f'] = read_features,
	['O'] = psci_on,
	['F'] = psci_off,
	['o'] = psci_is_off,
	['Z'] = psci_call,
	['W'] = scribble,
	['X'] = set_code,
	['x'] = run_code,
	['Y'] = set_mapping,
	['y'] = read_mapping,
	['R'] = set_redistributor,
	['r'] = digest_redistributor,
	['C'] = set_interface,
	['c'] = digest_interface,
	['D'] = set_distributor,
	['d'] = digest_distributor,
	['P'] = raise_private,
	['Q'] = raise_shared,
	['i'] = take_interrupt,
	['h'] = hold_interrupt,
	['E'] = end_interrupt,
	['L'] = its_start,
	['M'] = its_map,
	['U'] = its_discard,
	['N'] = its_raise,
	['q'] = request,
	['g'] = read_vmgenid,
	['w'] = read_clock,
	['a'] = count_accesses,
	['!'] = panic,
	['2'] = load_pair,
	['m'] = raise_by_device,
};

static struct {
	command *order;
	uint64_t value;
} mailboxes[CPUS];

static void write_uart(uint64_t offset, uint8_t value)
{
	__asm__ volatile("strb %w0, [%1]" : : "r"(value), "r"(UART_ADDRESS + offset) : "memory");
}

static void put(char byte)
{
	write_uart(UART_TX, byte);
}

static uint8_t read_uart(uint64_t offset)
{
	uint8_t value;

	__asm__ volatile("ldrb %w0, [%1]" : "=r"(value) : "r"(UART_ADDRESS + offset) : "memory");
	return value;
}

bool input_waits(void)
{
	return read_uart(UART_LSR) & UART_LSR_DR;
}

/* Exits are slow in the lab. With its interrupt on, this UART needs no look at its status, and gives 0 for
 * none. */
static uint8_t get(void)
{
	uint8_t byte;

	while (!(byte = read_uart(UART_RX)))
		continue;
	return byte;
}

static void answer(uint64_t value)
{
	put('=');
	for (int shift = (63 - __builtin_clzll(value | 1)) & ~3; shift >= 0; shift -= 4)
		put("0123456789abcdef"[value >> shift & 0xf]);
	put('\n');
}

static uint64_t get_number(void)
{
	uint64_t number = 0;

	for (uint8_t digit; (digit = get()) != '\n';)
		number = number << 4 | (digit <= '9' ? digit - '0' : digit - 'a' + 10);
	return number;
}

static uint64_t ask_other(unsigned int cpu, command *order, uint64_t argument)
{
	mailboxes[cpu].value = argument;
	__atomic_store_n(&mailboxes[cpu].order, order, __ATOMIC_RELEASE);
	while (__atomic_load_n(&mailboxes[cpu].order, __ATOMIC_ACQUIRE))
		continue;
	return mailboxes[cpu].value;
}

/* The order to turn off is answered first, since it does not return. */
static void serve_mailbox(unsigned int cpu)
{
	command *order = __atomic_load_n(&mailboxes[cpu].order, __ATOMIC_ACQUIRE);

	if (!order)
		return;
	if (order != psci_off)
		mailboxes[cpu].value = order(mailboxes[cpu].value);
	__atomic_store_n(&mailboxes[cpu].order, 0, __ATOMIC_RELEASE);
	if (order == psci_off)
		psci_off(0);
}

static void serve_console(void)
{
	const unsigned int cpu = (get() - '0') % CPUS;
	command *order = commands[get() % 128];
	const uint64_t argument = get_number();

	answer(cpu ? ask_other(cpu, order, argument) : order(argument));
}

/* Every vCPU starts here, each time that it is turned on. */
void serve(unsigned int cpu)
{
	if (!cpu) {
		memory_prepare();
		gic_prepare();
	}
	memory_start();
	cpu_start();
	gic_start();
	if (cpu)
		for (;;)
			serve_mailbox(cpu);
	write_uart(UART_IER, UART_IER_RDI);
	answer(0);
	for (;;)
		serve_console();
}
