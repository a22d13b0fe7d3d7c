/* mode=tap: the link is a tap. Each clone gets one of its own, and has its own MAC on it. */
#pragma once

#include "devices/net/card.h"

int tap_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error);
