/* Which of the host's CPU features a guest is given. One that is not listed here is never passed on. */
#pragma once

#include "core/x86/cpuid.h"

/* Leaves only that model's features in a table of the host's. Fails if the host lacks a needed one. */
int cpu_model_apply(enum cpu_model model, struct cpuid_table *table, struct error *error);
