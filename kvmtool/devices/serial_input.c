#include "devices/serial_input.h"

#include <sys/ttydefaults.h>

#include "devices/uart.h"
#include "devices/virtio/hvc.h"

size_t serial_input_room(struct machine *machine, unsigned int unit)
{
	const struct hvc *hvc = unit ? NULL : hvc_find(machine);

	return hvc ? hvc_room(hvc) : uart_room(machine_find(machine, &uart_type, unit));
}

void serial_input_give(struct machine *machine, unsigned int unit, const uint8_t *bytes, size_t count)
{
	struct hvc *hvc = unit ? NULL : hvc_find(machine);

	if (hvc)
		hvc_receive(machine, hvc, bytes, count);
	else
		uart_receive(machine_find(machine, &uart_type, unit), bytes, count);
}

/* Linux takes the key after a break on a UART, and after Ctrl-O on hvc0. */
int serial_input_send_sysrq(struct machine *machine, uint8_t key, struct error *error)
{
	struct device *uart = machine_find(machine, &uart_type, 0);

	if (serial_input_room(machine, 0) < 2 || uart_has_break(uart))
		return fail(error, "the guest of '%s' is not reading its console; try --dump or --nmi",
		            machine->name);
	if (hvc_find(machine))
		serial_input_give(machine, 0, &(uint8_t){ CTRL('O') }, 1);
	else
		uart_receive_break(uart);
	serial_input_give(machine, 0, &key, 1);
	return 0;
}
