/* Signals. The kernel keeps their masks and queues; a thread holds one at a time, until its next safe point.
 */
#pragma once

#include <stdint.h>

/* Call it before Wasmtime installs its own handlers, which pass on the faults that are not a module's. */
void signals_catch_faults(void);
/* Safe points test `counter`, which counts the threads that hold a signal. */
void signals_count_in(void *counter);
void signals_after_fork(void);

/* Runs the handlers of the signals that this thread holds. */
void signals_deliver(void);
/* The same at a safe point in the module's code. */
long hook_deliver(long *arguments);
long hook_deliver_in_leaf(long *arguments);
/* In a new thread: safe points deliver nothing until its start function has set the stack pointer. */
void signals_await_own_stack(void);
/* Says that the held signal ended a wait, such as ppoll's, which had a mask of its own. */
void signals_came_under(uint64_t mask);

/* Wasmtime needs some signals for its traps, so no mask has them. */
uint64_t signals_blockable(uint64_t mask);
/* Blocks every signal, and returns the mask that the module had. */
uint64_t signals_block(void);
/* The same for the signals that have handlers, before a wait that they cannot end. It runs handlers first. */
uint64_t signals_leave_to_others(void);
void signals_set_mask(uint64_t mask);

long call_rt_sigaction(long *arguments);
