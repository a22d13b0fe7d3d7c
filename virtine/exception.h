#pragma once

#include "linux/process.h"

/* Ends the call with a fault that says, in a programmer's words, what the CPU objected to. */
void exception_report(struct process *process, const struct exception *exception);
