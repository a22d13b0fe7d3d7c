#include "base/diag.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void text_make_printable(char *text)
{
	for (; *text; text++)
		if (iscntrl((unsigned char)*text))
			*text = '?';
}

static void print(const char *label, const char *format, va_list arguments)
{
	char line[1024];

	vsnprintf(line, sizeof(line), format, arguments);
	text_make_printable(line);
	dprintf(STDERR_FILENO, "  %s: %s\n", label, line);
}

void diag(enum diag_level verbosity, enum diag_level level, const char *format, ...)
{
	static const char *const labels[] = { "Fatal", "Error", "Warning", "Info", "Debug" };
	va_list arguments;

	if (level > verbosity)
		return;
	va_start(arguments, format);
	print(labels[level], format, arguments);
	va_end(arguments);
}

void die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print("Fatal", format, arguments);
	va_end(arguments);
	exit(status);
}
