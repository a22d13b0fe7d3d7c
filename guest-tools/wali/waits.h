/*
 * The instructions memory.atomic.wait32, wait64 and notify. Wasmtime's own take a lock that a child of fork
 * could inherit as held, so code.c turns them into these hooks. Each takes the instruction's operands, and
 * then its offset.
 */
#pragma once

long hook_wait32(long *arguments);
long hook_wait64(long *arguments);
long hook_notify(long *arguments);

/* The threads that waited are not in the child. */
void waits_after_fork(void);
