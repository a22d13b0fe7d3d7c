#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/commands.h"

enum { FOLLOW_EVERY_MS = 50 };

/* Prints what the log had at the call, from `*cursor` on. */
static void print_new(int fd, uint64_t *cursor)
{
	const uint64_t start = *cursor, end = log_end(fd);
	uint64_t printed = 0;
	char bytes[BUFSIZ];
	size_t count;

	while (*cursor < end && (count = log_read(fd, cursor, bytes, sizeof(bytes)))) {
		fwrite(bytes, 1, count, stdout);
		printed += count;
	}
	fflush(stdout);
	if (*cursor - start > printed)
		diag(DIAG_WARNING, DIAG_WARNING, "the log has dropped %" PRIu64 " older bytes",
		     *cursor - start - printed);
}

/* Waits a moment. A pipe whose reader has gone ends the wait, even if the guest says no more. */
static bool is_still_read(void)
{
	return !ferror(stdout) && poll(&(struct pollfd){ .fd = STDOUT_FILENO }, 1, FOLLOW_EVERY_MS) <= 0;
}

int command_logs(int argc, char **argv)
{
	const char *name = NULL;
	bool follow = false;
	const struct flag flags[] = {
		NAME_FLAG(&name),
		{ 0, "n", "NAME", NULL, .text = &name },
		{ 'f', "follow", NULL, "go on printing until the VM ends", .on = &follow },
		{ 0 },
	};
	const struct syntax syntax = { "logs", "-n NAME [-f]", flags, NULL };
	struct record record;
	struct error error;
	uint64_t cursor = 0;
	int fd;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	fd = open_record_or_die(open_home_or_die(), name, &record);
	print_new(fd, &cursor);
	while (follow && !record.ending.at && is_still_read()) {
		if (record_read(fd, &record, &error) < 0)
			die_of(&error);
		print_new(fd, &cursor);
	}
	if (log_lost(fd))
		diag(DIAG_WARNING, DIAG_WARNING,
		     "the last %" PRIu64 " bytes were lost: $HOME/.lkvm had no room for them", log_lost(fd));
	return 0;
}
