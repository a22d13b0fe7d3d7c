/* Ends the process with one line that names the module and the cause. */
#pragma once

#include <stdnoreturn.h>

#include "wasmtime.h"

enum { STATUS_USAGE = 2, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_TRAP = 134 };

extern const char *module_path;

noreturn void fail(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* These return if given NULL. */
void fail_on_error(int status, const char *what, wasmtime_error_t *error);
void fail_on_trap(wasm_trap_t *trap);

/* reallocarray, which does not return on failure. */
void *resize(void *array, size_t count, size_t size);
