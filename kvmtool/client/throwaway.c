#include "client/throwaway.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "client/copies.h"
#include "client/stop.h"

/*
 * An earlier release's keeper knows of no owners, so a child stands in for it. Returns our end of a socket,
 * at whose closing the child stops the clone's tree; or -1.
 */
static int start_stand_in(int home, const struct record *clone)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	if (fork() != 0) {
		close(ends[1]);
		return ends[0];
	}
	setsid();
	home = openat(home, ".", O_RDONLY | O_DIRECTORY);
	fd_close_others((int[]){ home, ends[1] }, 2);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		fd_silence(fd);
	(void)!PERSIST(read(ends[1], &(char){ 0 }, 1));
	_exit(!stop_many(&(struct stop_order){ .home = home, .top = clone }));
}

int throwaway_make(struct throwaway *clone, int home, const char *source, json_t *more, int64_t deadline,
                   struct error *error)
{
	const int64_t left_ms = MAX(deadline - now_ns(), 0) / 1000000 + 1;
	const struct copies_order order = {
		.home = home,
		.source = source,
		.request = json_pack("{sssb}", "op", "fork", "detach", true),
		.timeout_ms = left_ms > INT_MAX ? CLIENT_WAIT_FOR_EVER : (int)left_ms,
		.ownership = &clone->ownership,
	};
	json_t *reply;
	int record;

	json_object_update(order.request, more);
	reply = copies_ask(&order, error);
	if (!reply) {
		fd_close(&clone->ownership);
		return -1;
	}
	record = record_open(home, copies_name(reply, 0), &clone->record, error);
	if (record < 0)
		clone->record = stop_list_one(home, copies_name(reply, 0));
	else if (clone->ownership < 0)
		clone->ownership = start_stand_in(home, &clone->record);
	fd_close(&record);
	json_decref(reply);
	return 0;
}

void throwaway_end(struct throwaway *clone, int home)
{
	if (!*clone->record.name)
		return;
	stop_listed(home, &clone->record, &(struct error){ 0 });
	fd_close(&clone->ownership);
	*clone->record.name = '\0';
}
