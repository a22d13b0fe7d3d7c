/* A fork's --network. It can only add to the addresses that are closed to its source, so it never widens. */
#pragma once

#include "protocol/card_spec.h"

/*
 * Fills `narrowed` with `closed` and what `text` denies. `spec` is the source's card. It fails for an allow
 * that would have no effect.
 */
int narrowing_add(const struct card_spec *spec, const struct closed_set *closed, const char *text,
                  struct closed_set *narrowed, struct error *error);

/* Gives `policy` the rules that say as much as it and `closed` do together. False if they are too many. */
bool narrowing_to_rules(struct policy *policy, const struct closed_set *closed);
