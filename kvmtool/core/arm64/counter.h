/*
 * The architected counter, which is a guest's only clock. It is the host's less an offset that belongs to the
 * VM. So a clone with its source's offset goes on counting exactly, however long it has waited.
 */
#pragma once

#include "core/vm.h"

uint64_t counter_of_host(void);
uint32_t counter_host_hz(void);

/* Timers hold values of the counter, so this comes before they are loaded. */
int counter_load(const struct vm *vm, struct error *error);

/* The guest's count and the wall time. A load advances the count by the time that has passed. */
void counter_archive(struct arch_state *arch, struct archive *archive);
