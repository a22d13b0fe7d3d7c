/* The model-specific registers that are guest state, and have no ioctl of their own. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define MSR_TSC_ADJUST 0x3b
#define MSR_MISC_ENABLE 0x1a0
#define MSR_MTRR_DEFAULT_TYPE 0x2ff
#define MSR_BANKS 0x400
#define MSR_BANKS_COUNT 128
#define MSR_TSC_DEADLINE 0x6e0

enum { MSR_MAX = 255 };

/* Each vCPU keeps its values in an array in this order. */
struct msr_set {
	uint32_t count;
	uint32_t index[MSR_MAX];
	uint64_t at_reset[MSR_MAX];
};

/* Finds those that a new vCPU lets us both read and write. */
int msr_probe(int kvm, int vcpu, struct msr_set *set, struct error *error);

int msr_save(int vcpu, const struct msr_set *set, uint64_t *values, struct error *error);

/* For a vCPU whose registers hold `present`. */
int msr_change(int vcpu, const struct msr_set *set, const uint64_t *present, const uint64_t *values,
               struct error *error);

/* Sets bits in a saved value, if the set has that register. */
void msr_set_bits(const struct msr_set *set, uint64_t *values, uint32_t index, uint64_t bits);

int msr_read(int vcpu, uint32_t index, uint64_t *value, struct error *error);
int msr_write(int vcpu, uint32_t index, uint64_t value, struct error *error);
