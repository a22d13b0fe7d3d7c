/* The GICv3 interrupt controller and its ITS, which turns PCI messages into interrupts. KVM emulates both. */
#pragma once

#include "core/vm.h"

/* Their places in vm->devices */
enum { DEVICE_GIC, DEVICE_ITS };

/* Before any vCPU's init, and after that of all. */
int gic_create(struct vm *vm, struct error *error);
int gic_init(struct vm *vm, struct error *error);

/* Fills in the GIC's part of arch_state's values at reset. */
int gic_note_reset_state(struct vm *vm, struct error *error);

/* These two may write to the guest's RAM. The second is for a GIC that is new. */
int gic_save(struct vm *vm, struct error *error);
int gic_load(struct vm *vm, struct error *error);

/* For a GIC that is in use, once RAM has been put back. */
int gic_rewind(struct vm *vm, const struct shared_state *to, const struct cpu_state *cpus,
               struct error *error);

/* Raises an edge on a shared interrupt, counted from 0. For any thread. */
void gic_pulse(const struct vm *vm, unsigned int spi);
