#include "launch/amounts.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/diag.h"
#include "base/util.h"
#include "protocol/clone_limits.h"

#define RAM_MIN (2 * MIB)
#define RAM_MAX (1000 * GIB)

uint64_t amount_of_ram(const char *flag, const char *text)
{
	static const char units[] = "BKMGTP";
	char *end;
	uint64_t number = strtoull(text, &end, 10), size;
	const char *unit = strchr(units, *end ? toupper((unsigned char)*end) : 'M');

	if (!isdigit((unsigned char)*text) || !unit || (*end && end[1]))
		die(EXIT_FATAL,
		    "'%s' is not a size; give --%s a number of MiB, or one followed by K, M, G or T", text,
		    flag);
	if (__builtin_mul_overflow(number, UINT64_C(1) << 10 * (unit - units), &size) || size < RAM_MIN ||
	    size > RAM_MAX || size % (4 * KIB))
		die(EXIT_FATAL, "RAM cannot have the size '%s'; give --%s a multiple of 4K from 2M to 1000G",
		    text, flag);
	return size;
}

double amount_of_cores(const struct syntax *syntax, const char *text)
{
	char *end;
	const double cores = strtod(text, &end);

	if (*end || !(cores >= CLONE_CORES_MIN && cores <= CLONE_CORES_MAX))
		usage_error(syntax, "--clone-cpu takes a number of cores from %g to %g, not '%s'",
		            CLONE_CORES_MIN, CLONE_CORES_MAX, text);
	return cores;
}
