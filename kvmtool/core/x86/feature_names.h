/* The words of CPUID in which each bit promises something, and the bits' names, which are mostly Linux's. */
#pragma once

#include "core/x86/cpuid.h"

enum { FEATURE_WORDS = 24 };

struct feature_set {
	uint32_t words[FEATURE_WORDS];
};

struct feature_list {
	char text[240];
};

/* `names` are parted by spaces, and must be known. */
void feature_set_add(struct feature_set *set, const char *names);

struct feature_set features_of(const struct cpuid_table *table);
bool features_are_in(const struct kvm_cpuid_entry2 *leaf);

void features_keep(struct cpuid_table *table, const struct feature_set *set);
void features_remove(struct cpuid_table *table, const char *names);

/* Names those of the set that the table lacks. The text is empty if there are none. */
struct feature_list features_missing(const struct feature_set *set, const struct cpuid_table *table);
