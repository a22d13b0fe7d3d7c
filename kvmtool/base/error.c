#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *remedy_for(int code)
{
	switch (code) {
	case EMFILE:
	case ETOOMANYREFS:
		return "; raise the limit on open files (ulimit -n)";
	case ENFILE:
		return "; end some VMs, or raise fs.file-max";
	case ENOMEM:
		return "; free some host memory, or raise the limit on it (ulimit -v)";
	case EAGAIN:
		return "; end some VMs, or raise the limits on processes and memory (ulimit -u, -v)";
	case ENOSPC:
	case EDQUOT:
		return "; free some disk space";
	default:
		return "";
	}
}

void error_set(struct error *error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	error->code = 0;
}

void error_set_errno(struct error *error, const char *format, ...)
{
	char action[240];
	va_list arguments;
	int code = errno;

	va_start(arguments, format);
	vsnprintf(action, sizeof(action), format, arguments);
	va_end(arguments);
	error_set(error, "%s: %s%s", action, strerror(code), remedy_for(code));
	error->code = code;
}
