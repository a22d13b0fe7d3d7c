#include "base/diag.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Returns 0 for a control character or broken UTF-8. A static program has no locale to ask. */
static size_t printable_length(const unsigned char *at)
{
	static const uint32_t least[] = { 0, 0x20, 0xa0, 0x800, 0x10000 };
	size_t length = *at < 0x80   ? 1
	                : *at < 0xc0 ? 0
	                : *at < 0xe0 ? 2
	                : *at < 0xf0 ? 3
	                : *at < 0xf8 ? 4
	                             : 0;
	uint32_t point = length > 1 ? *at & 0xff >> (length + 1) : *at;

	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (at[i] & 0x3f);
	}
	if (point < least[length] || point == 0x7f || point > 0x10ffff ||
	    (point >= 0xd800 && point <= 0xdfff))
		return 0;
	return length;
}

void text_make_printable(char *text)
{
	for (size_t length; *text; text += length ?: 1)
		if (!(length = printable_length((unsigned char *)text)))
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

void die_of(const struct error *error)
{
	die(EXIT_FATAL, "%s", error->text);
}

int complain(const struct error *error)
{
	diag(DIAG_ERROR, DIAG_ERROR, "%s", error->text);
	return EXIT_FATAL;
}
