#include <stdio.h>
#include <string.h>

#include "cli/commands.h"
#include "client/control.h"

int open_record_or_die(int home, const char *name, struct record *record)
{
	struct error error;
	int fd = record_open(home, name, record, &error);

	if (fd < 0)
		die_of(&error);
	return fd;
}

/* A VM refuses an op or a key that it does not know, in words that mean little to one who typed a flag. */
void die_of_refusal(const char *name, const struct error *error)
{
	if (strstr(error->text, "left unpacked") || strstr(error->text, "must be an object whose op is"))
		die(EXIT_FATAL,
		    "'%s' was started by an older lkvm, which cannot do that; start it again, or save and restore it",
		    name);
	die_of(error);
}

json_t *call_or_die(int home, const char *name, json_t *request)
{
	struct client client;
	struct error error;
	json_t *reply;

	if (client_open(&client, home, name, PATIENCE_MS, &error) < 0 ||
	    !(reply = client_call(&client, request, &error)))
		die_of_refusal(name, &error);
	client_close(&client);
	return reply;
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
