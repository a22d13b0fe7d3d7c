#include "fail.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *module_path;

void fail(int status, const char *format, ...)
{
	char cause[1024];
	va_list values;

	va_start(values, format);
	vsnprintf(cause, sizeof(cause), format, values);
	va_end(values);
	/* Names come from the module. */
	for (char *c = cause; *c; c++)
		*c = iscntrl((unsigned char)*c) ? ' ' : *c;
	dprintf(STDERR_FILENO, "hyperfork-wali: %s%s%s\n", module_path ?: "", module_path ? ": " : "", cause);
	_exit(status);
}

/* Wasmtime gives a backtrace and a numbered chain of causes, with the first cause last. */
static const char *last_line(const wasm_byte_vec_t *message)
{
	char *text = strndup(message->data, message->size), *line = "";

	for (char *next; (next = strsep(&text, "\n"));)
		line = *next ? next : line;
	return line + strspn(line, " 0123456789:");
}

void fail_on_error(int status, const char *what, wasmtime_error_t *error)
{
	wasm_byte_vec_t message;

	if (!error)
		return;
	wasmtime_error_message(error, &message);
	fail(status, "%s: %s", what, last_line(&message));
}

void fail_on_trap(wasm_trap_t *trap)
{
	const wasm_byte_vec_t *name;
	wasm_byte_vec_t message;
	wasm_frame_t *frame;

	if (!trap)
		return;
	wasm_trap_message(trap, &message);
	frame = wasm_trap_origin(trap);
	name = frame ? wasmtime_frame_func_name(frame) : NULL;
	if (name)
		fail(STATUS_TRAP, "%s, in %.*s", last_line(&message), (int)name->size, name->data);
	fail(STATUS_TRAP, "%s", last_line(&message));
}

void *resize(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count ?: 1, size);
	if (!array)
		fail(STATUS_CANNOT_RUN, "out of memory");
	return array;
}
