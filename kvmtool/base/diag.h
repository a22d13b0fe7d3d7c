/* One-line diagnostics on stderr, in kvmtool's form, and the exit statuses that go with them. */
#pragma once

#include <stdnoreturn.h>

#include "base/error.h"

enum diag_level { DIAG_FATAL, DIAG_ERROR, DIAG_WARNING, DIAG_INFO, DIAG_DEBUG };

enum exit_status {
	EXIT_UNKNOWN_COMMAND = 22,
	EXIT_GUEST_PANIC = 70,
	EXIT_VCPU_FAILURE = 71,
	EXIT_FATAL = 128,
	EXIT_SIGNAL_BASE = 128,
	EXIT_USAGE = 129,
	EXIT_NO_KERNEL = 234,
};

/* Prints the line unless `level` is more verbose than `verbosity`. */
void diag(enum diag_level verbosity, enum diag_level level, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

noreturn void die(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Prints the error, and exits with EXIT_FATAL. */
noreturn void die_of(const struct error *error);
/* Prints the error, and returns the exit status for it. */
int complain(const struct error *error);

/* Replaces control characters, so that text from a file or a peer cannot drive a terminal. */
void text_make_printable(char *text);
