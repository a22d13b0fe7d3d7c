/* A 16550A UART. Transmission is instant, and input waits on the host until the guest takes it. */
#pragma once

#include "devices/device.h"

/* Every platform has this many. */
enum { UART_COUNT = 4, UART_INPUT_SIZE = 256 };

size_t uart_room(const struct device *device);
/* `count` must not exceed the room. */
void uart_receive(struct device *device, const uint8_t *bytes, size_t count);

/* A break takes the room of one byte, and only one can wait. */
bool uart_has_break(const struct device *device);
void uart_receive_break(struct device *device);
