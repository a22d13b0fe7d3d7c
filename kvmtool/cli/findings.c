#include "cli/findings.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/diag.h"

static void print_line(const char *label, const char *topic, const char *format, va_list arguments)
{
	char text[512];

	vsnprintf(text, sizeof(text), format, arguments);
	text_make_printable(text);
	printf("%-8s %-14s %s\n", label, topic, text);
	fflush(stdout);
}

enum verdict say(enum verdict verdict, const char *topic, const char *remedy, const char *format, ...)
{
	static const char *const labels[] = { "ok", "warning", "failed" };
	va_list arguments;

	va_start(arguments, format);
	print_line(labels[verdict], topic, format, arguments);
	va_end(arguments);
	if (verdict != GOOD && remedy)
		say_more("remedy: %s", remedy);
	return verdict;
}

void say_more(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_line("", "", format, arguments);
	va_end(arguments);
}
