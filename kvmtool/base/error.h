/* Failures travel up as one line of text for the user. Functions that take one return -1 when they fail. */
#pragma once

struct error {
	int code; /* an errno value, or 0 if none applies */
	char text[380];
};

void error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Appends errno's description, and the remedy if a host resource ran out. */
void error_set_errno(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define fail(...) (error_set(__VA_ARGS__), -1)
#define fail_errno(...) (error_set_errno(__VA_ARGS__), -1)
