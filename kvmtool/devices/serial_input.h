/* Input for the guest's serial ports. That for the first goes to the virtio console, if there is one. */
#pragma once

#include "devices/machine.h"

size_t serial_input_room(struct machine *machine, unsigned int unit);
/* `count` must not exceed the room. */
void serial_input_give(struct machine *machine, unsigned int unit, const uint8_t *bytes, size_t count);
int serial_input_send_sysrq(struct machine *machine, uint8_t key, struct error *error);
