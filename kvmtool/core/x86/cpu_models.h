/* Which of the host's CPU features a guest is given. One that is not listed here is never passed on. */
#pragma once

#include "core/x86/cpuid.h"

/* Returns false for a name that is none of CPU_MODEL_NAMES. */
#define CPU_MODEL_NAMES "host, x86-64-v2, x86-64-v3 or x86-64-v4"
bool cpu_model_parse(const char *name, enum cpu_model *model);

/* Leaves only that model's features in a table of the host's. It fails if the host lacks one that it needs.
 */
int cpu_model_apply(enum cpu_model model, struct cpuid_table *table, struct error *error);
