/* virtio-console with one port, Linux's hvc0. It shares the log with the first UART, and takes its input. */
#pragma once

#include "devices/virtio/virtio.h"

enum { HVC_MAX_OUTPUT = 1 << 20 }; /* from one request */

struct hvc;

int hvc_create(struct virtio_bus *bus, struct error *error);

/* Returns NULL if the VM has none. */
struct hvc *hvc_find(const struct machine *machine);

size_t hvc_room(const struct hvc *hvc);

/* `count` must not exceed the room. */
void hvc_receive(struct machine *machine, struct hvc *hvc, const uint8_t *bytes, size_t count);

extern const struct virtio_type hvc_type;
