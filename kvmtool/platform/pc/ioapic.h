/*
 * The IOAPIC. Every pin is delivered as an edge, however the guest programs it: a level-triggered one needs
 * KVM's end-of-interrupt exit, which a pause can swallow.
 */
#pragma once

#include <stdint.h>

#include "platform/pc/layout.h"

struct vm;

struct ioapic_state {
	uint8_t selected, id;
	uint32_t pending; /* edges that came while their pin was masked */
	uint64_t redirection[IOAPIC_PINS];
};

void ioapic_pulse(struct vm *vm, unsigned int pin);
