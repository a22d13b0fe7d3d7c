/* The GIC's registers that hold state, and the moving of their values. Names are the specification's. */
#pragma once

#include "core/vm.h"

enum gic_part { GIC_DISTRIBUTOR, GIC_REDISTRIBUTOR, GIC_CPU_INTERFACE, GIC_ITS };

/* The values of a part have the order in which they are loaded. */
enum { WORD_GITS_CTLR = ITS_WORDS - 1 };

/* `cpu` is a vCPU's index, or 0 for a part that they share. */
int gic_read_part(const struct vm *vm, enum gic_part part, unsigned int cpu, uint64_t *values,
                  struct error *error);

/* Leaves out the registers that are as in `at_reset`. That is NULL for a part that has been in use. */
int gic_write_part(const struct vm *vm, enum gic_part part, unsigned int cpu, const uint64_t *values,
                   const uint64_t *at_reset, struct error *error);

/* Write 0 to GICR_CTLR, and any value to GITS_CTLR, which gic_write_part() leaves for this. */
int gic_disable_lpis(const struct vm *vm, unsigned int cpu, struct error *error);
int gic_write_its_control(const struct vm *vm, uint64_t value, struct error *error);
