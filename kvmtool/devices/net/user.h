/* mode=user: the link leads to an lkvm-nat of this VM's own, which is started when it is first needed. */
#pragma once

#include "devices/net/card.h"

int user_card_create(struct virtio_bus *bus, const struct card_spec *spec, struct error *error);

/* The rest is for a card with mode=user. */

/*
 * For a card that is attached. Forwards one more port, as its later clones will too, and fills in the host
 * port if that is 0. A forward that it has already will do.
 */
int user_card_forward(struct machine *machine, struct card *card, struct forward *forward,
                      struct error *error);

/* A source works out what is to be closed to its clones, and each takes that before its card is attached. */
int user_card_plan_narrowing(const struct card *card, const char *text, struct closed_set *narrowed,
                             struct error *error);
int user_card_narrow(struct card *card, const struct closed_set *narrowed, struct error *error);

/* The flag that would make the card as it is now. Returns false if no flag has room for all its rules. */
bool user_card_describe(const struct card *card, struct card_spec *spec);
