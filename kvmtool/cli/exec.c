#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/util.h"
#include "cli/commands.h"
#include "cli/restriction_flags.h"
#include "client/exec_request.h"
#include "client/exec_streams.h"
#include "client/guest.h"
#include "client/relay.h"
#include "client/throwaway.h"

struct job {
	const char *name, *folder, *user, *timeout;
	struct texts variables;
	struct streams_config streams;
	bool fork, detach, json;
	json_t *restrictions;
	char **command;
	char *request;
	size_t request_size;
};

static void parse(struct job *job, int argc, char **argv)
{
	struct restriction_flags restrictions = { 0 };
	const struct flag flags[] = {
		NAME_FLAG(&job->name),
		{ 0, "n", "NAME", NULL, .text = &job->name },
		{ 'i', "interactive", NULL, "pass stdin to the command", .on = &job->streams.input },
		{ 't', "tty", NULL, "give the command a terminal", .on = &job->streams.tty },
		{ 'e', "env", "KEY=VALUE", "set a variable; repeatable", .texts = &job->variables },
		{ 'w', "workdir", "DIR", "the guest's folder to run in", .text = &job->folder },
		{ 'u', "user", "USER[:GROUP]", "the guest's user to run as (default the image's)",
		  .text = &job->user },
		{ 0, "timeout", "SECONDS", "then kill all it started, and exit with 124",
		  .text = &job->timeout },
		{ 0, "fork", NULL, "run in a clone that is then thrown away", .on = &job->fork },
		RESTRICTION_FLAGS(&restrictions),
		{ 0, "detach", NULL, "return once it has started; it writes to the log", .on = &job->detach },
		{ 0, "json", NULL, "with --detach, print its pid as JSON", .on = &job->json },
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
	job->restrictions = restriction_flags_encode(&syntax, &restrictions);
	if (json_object_size(job->restrictions) && !job->fork)
		usage_error(&syntax, "--network, --clone-memory and --clone-cpu go only with --fork");
	if (job->json && !job->detach)
		usage_error(&syntax, "--json goes only with --detach");
	job->streams.deadline = job->timeout ? now_ns() + options_seconds(&syntax, "timeout", job->timeout)
	                                     : AGENT_NO_DEADLINE;
}

static struct streams_outcome failure(const struct job *job, const struct error *error)
{
	bool late = error->code == ETIMEDOUT && now_ns() >= job->streams.deadline;

	return (struct streams_outcome){ .end = late ? STREAMS_TIMED_OUT : STREAMS_FAILED, .error = *error };
}

/* The agent's description of the process comes first, and is of no use here. */
static struct streams_outcome await_pid(const struct job *job, const struct agent *agent)
{
	static struct agent_message message;
	struct streams_outcome outcome = { .end = STREAMS_FAILED };
	uint32_t pid;

	if (agent_receive(agent, &message, &outcome.error) < 0 ||
	    (message.type == AGENT_DESCRIPTION && agent_receive(agent, &message, &outcome.error) < 0))
		return outcome;
	if (agent_result(agent, &message, &pid, &outcome.error) < 0) {
		outcome.end = message.type == AGENT_ERROR ? STREAMS_REFUSED : STREAMS_FAILED;
		return outcome;
	}
	if (job->json)
		print_json(json_pack("{sI}", "pid", (json_int_t)pid));
	return (struct streams_outcome){ .end = STREAMS_DONE };
}

/* An older agent cannot spawn. It can still detach a command, but does not tell its pid. */
static struct streams_outcome run(const struct job *job, struct guest *guest, int home)
{
	struct streams_outcome outcome;
	struct error error;

	if (job->detach) {
		if (guest_open(guest, home, AGENT_SPAWN, job->request, job->request_size, &error) < 0)
			return failure(job, &error);
		outcome = await_pid(job, &guest->agent);
		if (outcome.end != STREAMS_REFUSED || outcome.error.code != EOPNOTSUPP || job->json)
			return outcome;
		fd_close(&guest->agent.fd);
		fd_close(&guest->record);
	}
	if (guest_open(guest, home, AGENT_EXEC, job->request, job->request_size, &error) < 0)
		return failure(job, &error);
	return streams_run(&guest->agent, &job->streams);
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
	struct throwaway clone = { 0 };
	struct streams_outcome outcome;
	struct job job = { 0 };
	struct guest guest;
	struct error error;
	int home, status;

	parse(&job, argc, argv);
	job.request = exec_request_encode(&(struct exec_request){ job.command, &job.variables, job.folder,
	                                                          job.user, job.streams.tty, job.detach },
	                                  &job.request_size);
	home = open_home_or_die();
	guest = (struct guest){ { -1, job.fork ? clone.record.name : job.name, job.streams.deadline },
		                -1,
		                -1 };
	if (job.fork &&
	    throwaway_make(&clone, home, job.name, job.restrictions, job.streams.deadline, &error) < 0)
		outcome = failure(&job, &error);
	else
		outcome = run(&job, &guest, home);
	free(job.request);
	json_decref(job.restrictions);
	/* Our message may have to wait for room behind the command's output. */
	if (outcome.end == STREAMS_TIMED_OUT)
		throwaway_end(&clone, home);
	status = report(&job, &guest, &outcome);
	throwaway_end(&clone, home);
	if (outcome.end == STREAMS_SIGNALLED)
		die_by_signal(outcome.signal);
	return status;
}
