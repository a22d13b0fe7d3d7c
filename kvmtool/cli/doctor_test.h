/* `doctor --test`: tries a guest on this host, with lkvm's own commands and a HOME of their own. */
#pragma once

#include <stdbool.h>

/* Prints a line for each step, and returns whether all gave the right answers. */
bool doctor_test(const char *device);
