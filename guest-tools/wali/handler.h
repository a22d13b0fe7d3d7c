/* Calls a module's signal handler, on a stack in linear memory that nothing else is using. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * `flags` are sigaction's. A leaf function, which calls no other, keeps its frame below the stack pointer
 * without moving that. Nothing tells how far it reaches, so a handler that interrupts one gets a new stack.
 */
void handler_run(uint32_t function, uint64_t flags, const siginfo_t *info, bool in_leaf);

long call_sigaltstack(long *arguments);
