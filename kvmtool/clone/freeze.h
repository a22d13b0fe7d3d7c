#pragma once

#include "vm/ram.h"

/*
 * Moves RAM's contents into a sealed file in memory, and maps that privately in the same place. `held` is set
 * to the bytes that the file takes. After a failure the RAM is lost.
 */
int ram_freeze(struct ram *ram, uint64_t *held, struct error *error);
