/*
 * A bare-metal guest that keeps one value in RAM and on its first virtio device, a disk. Value N goes to
 * sector N % 8, and is flushed before it is reported. It obeys the puppet's commands too.
 *
 *   N=   stores N, and prints "stored N"
 *   *    stores one value after another until the next input
 *   N?   prints "state N", the faults found, and the value's two copies
 */

/* NOLINTNEXTLINE(bugprone-suspicious-include) */
#include "../disk/counter.c"

enum { RING = 8 };

static void store(uint32_t value)
{
	*in_ram(0) = outgoing[0] = outgoing[127] = value;
	request(0, VIRTIO_BLK_T_OUT, value % RING, outgoing, 512);
	request(0, VIRTIO_BLK_T_FLUSH, 0, outgoing, 512);
	report(faults ? "faults" : "stored", faults ? faults : value);
}

static void print_value(uint32_t question)
{
	uint32_t on_disk = read_sector(0, *in_ram(0) % RING);

	print(CONSOLE, "state");
	print_number(question);
	print_number(faults);
	print_number(*in_ram(0));
	print_number(on_disk);
	print(CONSOLE, "\n");
}

ENTRY void scribe(void)
{
	enable_input_interrupt();
	start_disk(0);
	print(CONSOLE, "ready\n");
	for (;;) {
		uint32_t argument = 0;
		uint8_t key;

		while ((key = receive(CONSOLE)) >= '0' && key <= '9')
			argument = argument * 10 + key - '0';
		if (key == '=')
			store(argument);
		else if (key == '?')
			print_value(argument);
		else if (key != '*')
			obey(key, argument);
		else
			while (!(in(CONSOLE + UART_LSR) & UART_LSR_DR))
				store(*in_ram(0) + 1);
	}
}
