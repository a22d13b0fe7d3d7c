/* mode=user: the link leads to an lkvm-nat of this VM's own, which is started when it is first needed. */
#pragma once

#include "devices/net/card.h"

int user_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error);
