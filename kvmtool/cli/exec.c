#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/throwaway.h"
#include "client/exec_streams.h"
#include "client/guest.h"
#include "client/relay.h"

struct job {
	const char *name, *folder, *user, *timeout;
	struct texts variables;
	struct streams_config streams;
	bool fork, detach;
	char **command;
	char *request;
	size_t request_size;
};

static void add_record(FILE *request, const char *key, const char *value)
{
	fprintf(request, "%s=%s%c", key, value, '\0');
}

static void describe_terminal(FILE *request, const struct texts *variables)
{
	struct winsize size = streams_window_size();
	const char *kind = getenv("TERM");

	fprintf(request, "tty=%u,%u%c", size.ws_row, size.ws_col, '\0');
	for (unsigned int i = 0; i < variables->count; i++)
		if (!strncmp(variables->items[i], "TERM=", strlen("TERM=")))
			return;
	if (kind)
		add_record(request, "env=TERM", kind);
}

static void make_request(struct job *job)
{
	FILE *request = open_memstream(&job->request, &job->request_size);

	if (!request)
		die(EXIT_FATAL, "out of memory; free some");
	for (char **word = job->command; *word; word++)
		add_record(request, "arg", *word);
	for (unsigned int i = 0; i < job->variables.count; i++)
		add_record(request, "env", job->variables.items[i]);
	if (job->folder)
		add_record(request, "cwd", job->folder);
	if (job->user)
		add_record(request, "user", job->user);
	if (job->streams.tty)
		describe_terminal(request, &job->variables);
	if (job->detach)
		add_record(request, "detach", "");
	if (fclose(request) != 0)
		die(EXIT_FATAL, "out of memory; free some");
	if (job->request_size > AGENT_MAX_FRAME)
		die(EXIT_FATAL,
		    "the command and its variables are over %d KiB; pass the bulk with -i or lkvm cp",
		    AGENT_MAX_FRAME >> 10);
}

static void parse(struct job *job, int argc, char **argv)
{
	const struct flag flags[] = {
		NAME_FLAG(&job->name),
		{ 'i', "interactive", NULL, "pass stdin to the command", .on = &job->streams.input },
		{ 't', "tty", NULL, "give the command a terminal", .on = &job->streams.tty },
		{ 'e', "env", "KEY=VALUE", "set a variable; repeatable", .texts = &job->variables },
		{ 'w', "workdir", "DIR", "the guest's folder to run in", .text = &job->folder },
		{ 'u', "user", "USER[:GROUP]", "the guest's user to run as (default the image's)",
		  .text = &job->user },
		{ 0, "timeout", "SECONDS", "then kill all it started, and exit with 124",
		  .text = &job->timeout },
		{ 0, "fork", NULL, "run in a clone that is then thrown away", .on = &job->fork },
		{ 0, "detach", NULL, "return once it has started; it writes to the log", .on = &job->detach },
		{ 0 },
	};
	const struct syntax syntax = { "exec", "-n NAME [FLAGS] -- COMMAND...", flags, NULL };

	job->command = options_parse_leading(&syntax, argc, argv);
	require_name(&syntax, job->name);
	if (!*job->command)
		usage_error(&syntax, "give a command after --");
	for (unsigned int i = 0; i < job->variables.count; i++)
		if (*job->variables.items[i] == '=' || !strchr(job->variables.items[i], '='))
			usage_error(&syntax, "--env takes KEY=VALUE, not '%s'", job->variables.items[i]);
	if (job->detach && (job->fork || job->streams.input || job->streams.tty || job->timeout))
		usage_error(&syntax, "--detach goes with none of --fork, --timeout, -i and -t");
	job->streams.deadline = job->timeout ? now_ns() + options_seconds(&syntax, "timeout", job->timeout)
	                                     : AGENT_NO_DEADLINE;
}

static struct streams_outcome failure(const struct job *job, const struct error *error)
{
	bool late = error->code == ETIMEDOUT && now_ns() >= job->streams.deadline;

	return (struct streams_outcome){ .end = late ? STREAMS_TIMED_OUT : STREAMS_FAILED, .error = *error };
}

static int report(const struct job *job, const struct guest *guest, const struct streams_outcome *outcome)
{
	switch (outcome->end) {
	case STREAMS_DONE:
		return outcome->status;
	case STREAMS_SIGNALLED:
		return EXIT_SIGNAL_BASE + outcome->signal;
	case STREAMS_TIMED_OUT:
		diag(DIAG_ERROR, DIAG_ERROR,
		     "the command did not finish in %s s; raise --timeout if it needs more", job->timeout);
		return EXIT_TIMEOUT;
	case STREAMS_REFUSED:
		complain(&outcome->error);
		return outcome->error.code == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	default:
		return guest_complain(guest, &outcome->error);
	}
}

int command_exec(int argc, char **argv)
{
	struct throwaway clone = { .guard = -1 };
	struct streams_outcome outcome;
	struct job job = { 0 };
	struct guest guest;
	struct error error;
	int home, status;

	parse(&job, argc, argv);
	make_request(&job);
	home = open_home_or_die();
	guest = (struct guest){ { -1, job.fork ? clone.name : job.name, job.streams.deadline }, -1, -1 };
	if ((job.fork && throwaway_make(&clone, job.name, job.streams.deadline, &error) < 0) ||
	    guest_open(&guest, home, AGENT_EXEC, job.request, job.request_size, &error) < 0)
		outcome = failure(&job, &error);
	else
		outcome = streams_run(&guest.agent, &job.streams);
	free(job.request);
	/* Our message may have to wait for room behind the command's output. */
	if (outcome.end == STREAMS_TIMED_OUT)
		throwaway_end(&clone);
	status = report(&job, &guest, &outcome);
	throwaway_end(&clone);
	if (outcome.end == STREAMS_SIGNALLED)
		die_by_signal(outcome.signal);
	return status;
}
