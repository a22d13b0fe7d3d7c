#include <unistd.h>

#include "cli/commands.h"
#include "client/control.h"
#include "client/relay.h"
#include "client/sync.h"

static void stop_vm(int home, const char *name)
{
	struct client client;
	struct error error;

	if (client_open(&client, home, name, PATIENCE_MS, &error) < 0 ||
	    client_tell(&client, MESSAGE_STOP, &error) < 0)
		die_of(&error);
}

/* The cursor is set first, so that nothing printed while attaching is missed. */
static void attach(int home, const char *name, struct relay *relay)
{
	struct record record;
	struct client client;
	struct error error;
	json_t *reply;

	relay->record = open_record_or_die(home, name, &record);
	relay->cursor = log_end(relay->record);
	if (record.ending.at)
		die(EXIT_FATAL, "'%s' has ended; lkvm logs prints its output", name);
	if (client_open(&client, home, name, PATIENCE_MS, &error) < 0 ||
	    !(reply = client_call(&client, json_pack("{ss}", "op", "console"), &error)))
		die_of(&error);
	if (json_integer_value(json_object_get(reply, "pid")) != record.pid)
		die(EXIT_FATAL, "'%s' ended just now, and another VM has its name; try again", name);
	relay->socket = client.fd;
	relay->input = json_is_true(json_object_get(reply, "input"));
	json_decref(reply);
}

int command_console(int argc, char **argv)
{
	const char *name = NULL;
	const struct flag flags[] = { NAME_FLAG(&name), { 0 } };
	const struct syntax syntax = { "console", "-n NAME", flags, NULL };
	struct relay relay = { .output = true, .can_detach = true };
	struct record record;
	struct error error;
	enum relay_end end;
	sigset_t signals;
	int home;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	home = open_home_or_die();
	attach(home, name, &relay);
	if (!relay.input)
		diag(DIAG_INFO, DIAG_INFO, "%s is detached, and takes no input", name);
	else if (isatty(STDIN_FILENO))
		diag(DIAG_INFO, DIAG_INFO, "attached to %s; Ctrl-A d detaches, and Ctrl-A x ends the VM",
		     name);
	relay_signals(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	end = relay_run(&relay);
	if (end == RELAY_SIGNALLED)
		die_by_signal(relay.signal);
	sigprocmask(SIG_UNBLOCK, &signals, NULL);
	if (end == RELAY_DETACHED)
		return 0;
	if (end == RELAY_STOP_KEY && record_read(relay.record, &record, &error) == 0)
		sync_before_end(home, &record, 1);
	if (end == RELAY_STOP_KEY)
		stop_vm(home, name);
	if (record_wait(relay.record, &record, &error) < 0)
		die_of(&error);
	return record.ending.status;
}
