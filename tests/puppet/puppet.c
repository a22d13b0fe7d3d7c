/*
 * A bare-metal guest that obeys its first UART, and halts in between. A command is a letter, which a decimal
 * argument may precede; obey() lists them. The port numbers are spelt out, since they must never change.
 */
#include <linux/serial_reg.h>
#include <stdint.h>
#include <stdnoreturn.h>

#define LAPIC ((volatile uint32_t *)0xfee00000)
#define IOAPIC ((volatile uint32_t *)0xfec00000)
#define SPARE_RAM ((volatile uint8_t *)0x200000)

enum { CONSOLE = 0x3f8, CONSOLE_PIN = 4, VECTOR = 0x20, CODE_SEGMENT = 0x10, INTERRUPT_GATE = 0x8e00 };
enum { LAPIC_EOI = 0xb0 / 4, LAPIC_SPURIOUS = 0xf0 / 4, LAPIC_ON = 0x1ff, IOWIN = 4, IOREDTBL = 0x10 };
enum { CLASSIC_PORT = 0x1234, REQUEST_PORT = 0x1238, SEED_PORT = 0x123c, UNCLAIMED_PORT = 0x2222 };
enum { DEVICE_VECTOR = 0x30 };
enum { REQUEST_FORK = 1, REQUEST_DONE = 2 };

static const uint16_t uarts[] = { CONSOLE, 0x2f8, 0x3e8, 0x2e8 };
static volatile uint32_t remembered, device_interrupts;
static uint64_t place; /* the address or port for the capital letters */

static void out(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "d"(port));
}

static uint8_t in(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "d"(port));
	return value;
}

static int32_t ask(uint16_t port, uint32_t request, uint32_t argument)
{
	__asm__ volatile("inl %1, %0" : "+a"(request) : "d"(port), "c"(argument));
	return (int32_t)request;
}

static void print(uint16_t uart, const char *text)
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

__attribute__((interrupt)) static void wake(void *frame)
{
	(void)frame;
	LAPIC[LAPIC_EOI] = 0;
}

__attribute__((interrupt)) static void count_device_interrupt(void *frame)
{
	(void)frame;
	device_interrupts++;
	LAPIC[LAPIC_EOI] = 0;
}

static uint64_t gate(void (*handler)(void *))
{
	uint64_t address = (uint64_t)handler;

	return (address & 0xffff) | CODE_SEGMENT << 16 | (uint64_t)INTERRUPT_GATE << 32 | address >> 16 << 48;
}

static void load_idt(const volatile void *base, uint16_t limit)
{
	struct __attribute__((packed)) {
		uint16_t limit;
		const volatile void *base;
	} pointer = { limit, base };

	__asm__ volatile("lidt %0" : : "m"(pointer));
}

static void enable_input_interrupt(void)
{
	static volatile uint64_t idt[DEVICE_VECTOR + 1][2];

	idt[VECTOR][0] = gate(wake);
	idt[DEVICE_VECTOR][0] = gate(count_device_interrupt);
	load_idt(idt, sizeof(idt) - 1);
	LAPIC[LAPIC_SPURIOUS] = LAPIC_ON;
	IOAPIC[0] = IOREDTBL + 2 * CONSOLE_PIN;
	IOAPIC[IOWIN] = VECTOR;
	out(CONSOLE + UART_IER, UART_IER_RDI);
}

/* Only the console has an interrupt. The others are polled. */
static uint8_t receive(uint16_t uart)
{
	while (!(in(uart + UART_LSR) & UART_LSR_DR))
		if (uart == CONSOLE)
			__asm__ volatile("sti; hlt; cli");
	return in(uart);
}

static noreturn void halt(void)
{
	for (;;)
		__asm__ volatile("hlt");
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
		__asm__ volatile("outl %0, %1" : : "a"(n), "d"((uint16_t)place));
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
	case 'r': /* reset */
		out(0x64, 0xfe);
		halt();
	case 's': /* power off */
		out(0x600, 5 << 2 | 1 << 5);
		halt();
	case 't': /* triple fault */
		load_idt(0, 0);
		__builtin_trap();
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

__attribute__((force_align_arg_pointer)) noreturn void start(void)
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
