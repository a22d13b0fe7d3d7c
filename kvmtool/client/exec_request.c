#include "client/exec_request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/diag.h"
#include "client/exec_streams.h"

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

char *exec_request_encode(const struct exec_request *job, size_t *size)
{
	char *bytes;
	FILE *request = open_memstream(&bytes, size);

	if (!request)
		die(EXIT_FATAL, "out of memory; free some");
	for (char *const *word = job->command; *word; word++)
		add_record(request, "arg", *word);
	for (unsigned int i = 0; i < job->variables->count; i++)
		add_record(request, "env", job->variables->items[i]);
	if (job->folder)
		add_record(request, "cwd", job->folder);
	if (job->user)
		add_record(request, "user", job->user);
	if (job->tty)
		describe_terminal(request, job->variables);
	if (job->detach)
		add_record(request, "detach", "");
	if (fclose(request) != 0)
		die(EXIT_FATAL, "out of memory; free some");
	if (*size > AGENT_MAX_FRAME)
		die(EXIT_FATAL,
		    "the command and its variables are over %d KiB; pass the bulk with -i or lkvm cp",
		    AGENT_MAX_FRAME >> 10);
	return bytes;
}
