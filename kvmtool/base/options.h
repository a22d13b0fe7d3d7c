/* kvmtool's flag syntax, from one table for each command that also gives its help. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdnoreturn.h>

enum { TEXTS_MAX = 256, FLAGS_MAX = 96 };

struct texts {
	const char *items[TEXTS_MAX];
	unsigned int count;
};

/* Exactly one of the last six is set. */
struct flag {
	char letter;
	const char *name;
	const char *value; /* what the help calls its value; NULL if it takes none */
	const char *help;  /* NULL for an abbreviation that a newer flag would have made ambiguous */
	long min, max;

	bool *on; /* --no-NAME turns it off */
	const char **text;
	struct texts *texts; /* repeatable */
	long *integer;
	unsigned int *bits;  /* repeatable: sets the bit with the number given */
	const char *refusal; /* why a kvmtool or HyperFork flag is not accepted */
};

struct syntax {
	const char *command;
	const char *arguments;
	const struct flag *flags; /* ends with an empty one */
	const char **positional;  /* where one plain argument goes, or NULL if there may be none */
};

/* Exits on a bad flag, and after -h. */
void options_parse(const struct syntax *syntax, int argc, char **argv);

/* The same, but flags end at the first plain argument. Returns that and those after it, ended by NULL. */
char **options_parse_leading(const struct syntax *syntax, int argc, char **argv);

/* Turns the value of `flag`, in seconds with perhaps a fraction, into nanoseconds. Exits on a bad one. */
int64_t options_seconds(const struct syntax *syntax, const char *flag, const char *text);

noreturn void usage_error(const struct syntax *syntax, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
