/* A template's RAM. */
#pragma once

#include "core/ram.h"

/*
 * Moves RAM's contents into a sealed file in memory, and maps that privately in the same place. `held` is set
 * to the bytes that the file takes. After a failure the RAM is lost. It closes `pagemap`, without which
 * it is only slower.
 */
int ram_freeze(struct ram *ram, int pagemap, uint64_t *held, struct error *error);
