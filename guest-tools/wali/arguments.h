/* Checks and converts a call's arguments as its row says, makes the call, and converts what it wrote. */
#pragma once

#include "calls.h"

/* Returns the result, -errno or -ERESTARTSYS. */
long arguments_pass(const struct call *call, const long given[MAX_ARGUMENTS]);
