#include <stdio.h>

#include "cli/commands.h"

int open_record_or_die(int home, const char *name, struct record *record)
{
	struct error error;
	int fd = record_open(home, name, record, &error);

	if (fd < 0)
		die_of(&error);
	return fd;
}

void require_name(const struct syntax *syntax, const char *name)
{
	if (!name)
		usage_error(syntax, "name a VM with -n");
}

void require_name_or_all(const struct syntax *syntax, const char *name, bool all)
{
	if (!name == !all)
		usage_error(syntax, "give either -n NAME or --all");
}

void print_json(json_t *value)
{
	json_dumpf(value, stdout, JSON_INDENT(2));
	putchar('\n');
	json_decref(value);
}
