/* A seccomp allow-list. The first failure sticks, and filter_enforce() reports it. */
#pragma once

#include <seccomp.h>
#include <stddef.h>

#include "base/error.h"
#include "base/util.h"

struct filter {
	scmp_filter_ctx rules;
	int failure;
};

/* `otherwise` is the SCMP_ACT_ for a call that is not listed. */
struct filter filter_begin(uint32_t otherwise);

void filter_add(struct filter *filter, uint32_t action, const int *calls, size_t count);
#define filter_allow(filter, calls) filter_add(filter, SCMP_ACT_ALLOW, calls, ARRAY_SIZE(calls))

/* Allows the call if its argument, counted from 0, has one of these values. */
void filter_add_values(struct filter *filter, int call, unsigned int argument, const uint64_t *values,
                       size_t count);
#define filter_allow_values(filter, call, argument, values)                                                  \
	filter_add_values(filter, call, argument, values, ARRAY_SIZE(values))

/* Allows the call if the bits of its argument under `mask` are `value`. */
void filter_allow_bits(struct filter *filter, int call, unsigned int argument, uint64_t mask, uint64_t value);

/* Binds the caller, which has one thread, and its descendants. It also forbids them new privileges. */
int filter_enforce(struct filter *filter, struct error *error);
