/* Whether a host can run a guest that was given another host's CPU. */
#pragma once

#include "core/x86/cpuid.h"

/* `host` is what cpuid_of_host() gives. The error names what it lacks. */
int features_check(const struct cpuid_table *guest, const struct cpuid_table *host, struct error *error);
