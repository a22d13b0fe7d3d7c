/* The values of flags that give an amount of memory or CPU time. Each exits on a bad one. */
#pragma once

#include "base/options.h"

/* In bytes */
uint64_t amount_of_ram(const char *flag, const char *text);

/* For --clone-cpu */
double amount_of_cores(const struct syntax *syntax, const char *text);
