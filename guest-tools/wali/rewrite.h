/*
 * Gives a module what the runtime needs and Wasmtime cannot add from outside. No index of the module's
 * changes.
 *
 * - Its memory becomes a shared import, so that each thread's instance can have the same one.
 * - Its function table, stack pointer and start function are exported.
 * - Its code gets safe points for signals, and a way back to each call of setjmp. Both call the runtime
 * through a table of hooks. So do the instructions for which Wasmtime would take a lock; see waits.h.
 */
#pragma once

#include "binary.h"

/* Part of a compiled module's name. Raise it whenever the output changes. */
enum { REWRITE_VERSION = 3 };

/* Memory imports: the module's own, by whether it was built for threads, and one with a count of held
 * signals. */
#define IMPORT_SHARED "shared"
#define IMPORT_UNSHARED "unshared"
#define IMPORT_SIGNALS "signals"

#define EXPORT_MAIN "_start"
#define EXPORT_START "start"
#define EXPORT_FUNCTIONS "functions"
#define EXPORT_HOOKS "hooks"
#define EXPORT_STACK_POINTER "__stack_pointer"

enum hook {
	HOOK_DELIVER,
	HOOK_DELIVER_IN_LEAF,
	HOOK_SETJMP,
	HOOK_CATCH,
	HOOK_GROW,
	HOOK_NOTIFY,
	HOOK_WAIT32,
	HOOK_WAIT64,
	HOOK_COUNT
};

/* 'i' is an i32 and 'l' an i64. */
extern const struct hook_type {
	const char *parameters, *results;
} hook_types[HOOK_COUNT];

/* `module` must be valid, with no feature that module.c refuses. */
struct bytes rewrite_module(const uint8_t *module, size_t size);
