#include "cli/each.h"

#include <errno.h>
#include <unistd.h>

#include "cli/commands.h"

struct round {
	client_action *action;
	void *context;
	int home, status;
	bool all;
};

bool is_template(int home, const char *name)
{
	struct record record;
	struct error ignored;
	int fd = record_open(home, name, &record, &ignored);

	if (fd < 0)
		return false;
	close(fd);
	return record.template.is_template && !record.ending.at;
}

static void act_on_one(const char *name, void *context)
{
	struct round *round = context;
	struct client client;
	struct error error;

	if (client_open(&client, round->home, name, PATIENCE_MS, &error) < 0 ||
	    round->action(round->home, &client, round->context, &error) < 0) {
		if (!round->all)
			die_of(&error);
		if (error.code != ENOENT)
			round->status = complain(&error);
	}
	client_close(&client);
}

int act_on_each(const char *name, client_action *action, void *context)
{
	struct round round = { action, context, open_home_or_die(), .all = !name };
	struct error error;

	if (name)
		act_on_one(name, &round);
	else if (client_scan(round.home, act_on_one, &round, &error) < 0)
		die_of(&error);
	return round.status;
}

struct question {
	json_t *request;
	void (*print)(const json_t *reply);
	bool all;
};

static int ask_one(int home, const struct client *client, void *context, struct error *error)
{
	const struct question *question = context;
	json_t *reply;

	if (question->all && is_template(home, client->name))
		return 0;
	reply = client_call(client, json_incref(question->request), error);
	if (!reply)
		return -1;
	if (question->print && question->all)
		printf("%s:\n", client->name);
	if (question->print)
		question->print(reply);
	json_decref(reply);
	return 0;
}

int ask_each(const char *name, json_t *request, void (*print)(const json_t *reply))
{
	int status = act_on_each(name, ask_one, &(struct question){ request, print, !name });

	json_decref(request);
	return status;
}
