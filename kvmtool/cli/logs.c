#include <inttypes.h>
#include <stdio.h>

#include "cli/commands.h"

int command_logs(int argc, char **argv)
{
	const char *name = NULL;
	const struct flag flags[] = { NAME_FLAG(&name), { 0 } };
	const struct syntax syntax = { "logs", "-n NAME", flags, NULL };
	uint64_t cursor = 0, printed = 0, end;
	struct record record;
	char bytes[BUFSIZ];
	size_t count;
	int fd;

	options_parse(&syntax, argc, argv);
	require_name(&syntax, name);
	fd = open_record_or_die(open_home_or_die(), name, &record);
	end = log_end(fd);
	while (cursor < end && (count = log_read(fd, &cursor, bytes, sizeof(bytes)))) {
		fwrite(bytes, 1, count, stdout);
		printed += count;
	}
	if (cursor > printed)
		diag(DIAG_WARNING, DIAG_WARNING, "the log has dropped %" PRIu64 " older bytes",
		     cursor - printed);
	if (log_lost(fd))
		diag(DIAG_WARNING, DIAG_WARNING,
		     "the last %" PRIu64 " bytes were lost: $HOME/.lkvm had no room for them", log_lost(fd));
	return 0;
}
