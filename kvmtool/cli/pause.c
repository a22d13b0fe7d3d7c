/* pause and resume. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"
#include "control/client.h"

struct change {
	const char *command, *done, *needless;
	enum message_type message;
	int32_t state;

	int home, status;
	bool all;
};

static bool is_template(int home, const char *name)
{
	struct record record;
	struct error ignored;
	int fd = record_open(home, name, &record, &ignored);

	if (fd < 0)
		return false;
	close(fd);
	return record.template.is_template && !record.ending.at;
}

static int apply(const struct change *change, const struct client *client, struct error *error)
{
	int32_t before;

	if (client_change_state(client, change->message, &before, error) < 0)
		return -1;
	if (change->state == STATE_RUNNING && is_template(change->home, client->name))
		return change->all
		               ? 0
		               : fail(error, "'%s' is a template, which never runs; fork it", client->name);
	printf("Guest %s %s\n", client->name, before == change->state ? change->needless : change->done);
	return 0;
}

static void change_one(const char *name, void *context)
{
	struct change *change = context;
	struct client client;
	struct error error;

	if (client_open(&client, change->home, name, PATIENCE_MS, &error) < 0 ||
	    apply(change, &client, &error) < 0) {
		if (!change->all)
			die_of(&error);
		if (error.code != ENOENT)
			change->status = complain(&error);
	}
	client_close(&client);
}

static int run_change(struct change change, int argc, char **argv)
{
	const char *name = NULL;
	const struct flag flags[] = { NAME_FLAG(&name), ALL_FLAG(&change.all), { 0 } };
	const struct syntax syntax = { change.command, "-n NAME | --all", flags, NULL };
	struct error error;

	options_parse(&syntax, argc, argv);
	require_name_or_all(&syntax, name, change.all);
	change.home = open_home_or_die();
	if (name)
		change_one(name, &change);
	else if (client_scan(change.home, change_one, &change, &error) < 0)
		die_of(&error);
	return change.status;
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
