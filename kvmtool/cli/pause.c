/* pause and resume. */
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/each.h"

struct change {
	const char *command, *done, *needless;
	enum message_type message;
	int32_t state;
	bool all;
};

/* Another kvmtool's VM has no record, and no migrations. */
static bool is_ours(int home, const char *name)
{
	struct record record;
	struct error ignored;
	const int fd = record_open(home, name, &record, &ignored);

	return fd >= 0 && close(fd) == 0;
}

static int apply(int home, const struct client *client, void *context, struct error *error)
{
	const struct change *change = context;
	int32_t before;
	const int after = client_change_state(client, change->message, &before, error);

	if (after < 0)
		return -1;
	if (change->state == STATE_RUNNING && is_template(home, client->name))
		return change->all
		               ? 0
		               : fail(error, "'%s' is a template, which never runs; fork it", client->name);
	if (after != change->state && is_ours(home, client->name))
		return fail(
			error,
			"'%s' was not %s: it is in a migration's last round, or another client undid that; try again, or %s its copy",
			client->name, change->done, change->command);
	printf("Guest %s %s\n", client->name, before == change->state ? change->needless : change->done);
	return 0;
}

static int run_change(struct change change, int argc, char **argv)
{
	const char *name = NULL;
	const struct flag flags[] = { NAME_FLAG(&name), ALL_FLAG(&change.all), { 0 } };
	const struct syntax syntax = { change.command, "-n NAME | --all", flags, NULL };

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, name, change.all);
	return act_on_each(name, apply, &change);
}

int command_pause(int argc, char **argv)
{
	return run_change((struct change){ "pause", "paused", "is already paused.", MESSAGE_PAUSE,
	                                   .state = STATE_PAUSED },
	                  argc, argv);
}

int command_resume(int argc, char **argv)
{
	return run_change((struct change){ "resume", "resumed", "is still running.", MESSAGE_RESUME,
	                                   .state = STATE_RUNNING },
	                  argc, argv);
}
