/*
 * The receiver runs only once it has read FRAME_GO. That is sent only after ORDER_COMMIT, from which on the
 * source never resumes by itself; and the source ends only once the receiver is known to run.
 */
#include "client/migration.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"
#include "client/control.h"
#include "client/migrate_link.h"
#include "protocol/migration_orders.h"

/* The guest is stopped for the round after one that is this small, or that has shrunk too little. */
#define SMALL_ENOUGH (256 * KIB)
#define HEARTBEAT_NS NS_PER_SECOND

enum { ROUNDS_MAX = 12, RETRY_MS = 5, EXIT_UNCONFIRMED = 75 };

struct migrating {
	struct link link;
	struct client source;
	int64_t last_order;
	int64_t stopped, handed_over; /* the guest stands still for no longer than this */
	int rounds;
	uint8_t *payload; /* FORMAT_MAX_STATE bytes, of which few are ever touched */
};

static int fail_source_gone(const struct migrating *migrating, struct error *error)
{
	return fail(error, "'%s' ended, or tired of waiting for the stream", migrating->source.name);
}

static int give_order(struct migrating *migrating, enum order order, struct error *error)
{
	migrating->last_order = now_ns();
	if (send(migrating->source.fd, &(uint8_t){ order }, 1, MSG_NOSIGNAL) != 1)
		return fail_source_gone(migrating, error);
	return 0;
}

static void keep_source_waiting(struct link *link)
{
	struct migrating *migrating = container_of(link, struct migrating, link);
	struct error ignored;

	if (now_ns() - migrating->last_order > HEARTBEAT_NS)
		give_order(migrating, ORDER_WAIT, &ignored);
}

/* Returns the round's descriptor. */
static int ask_for_round(struct migrating *migrating, enum order order, bool *is_last, struct error *error)
{
	struct round_reply reply;
	struct fd_parcel parcel;

	if (give_order(migrating, order, error) < 0)
		return -1;
	poll(&(struct pollfd){ migrating->source.fd, POLLIN, 0 }, 1, -1);
	if (fd_receive(migrating->source.fd, &reply, sizeof(reply), &parcel, 0) != sizeof(reply))
		return fail_source_gone(migrating, error);
	terminate_text(reply.error.text);
	if (parcel.count != 1)
		return fail(error, "%s",
		            *reply.error.text ? reply.error.text : "there are too many open files");
	*is_last = reply.is_last;
	return parcel.fds[0];
}

static int read_round(const struct migrating *migrating, int round, void *bytes, size_t size,
                      struct error *error)
{
	int64_t count =
		input_read(&(struct input){ round, "the VM", migrating->source.fd }, bytes, size, error);

	if (count < 0)
		return error->code == ECANCELED ? fail_source_gone(migrating, error) : -1;
	if ((size_t)count < size)
		return fail(
			error,
			"the process that was copying the VM was killed; see that the host has memory to spare, "
			"and with --hugetlbfs huge pages");
	return 0;
}

static int forward_to_mark(struct migrating *migrating, int round, struct error *error)
{
	struct frame_header frame;

	do {
		if (read_round(migrating, round, &frame, sizeof(frame), error) < 0)
			return -1;
		if (frame.size > FORMAT_MAX_STATE)
			return fail(error, "'%s' sent a round that makes no sense", migrating->source.name);
		if (read_round(migrating, round, migrating->payload, frame.size, error) < 0)
			return -1;
		if (frame.type == FRAME_FAILURE) {
			memcpy(error, migrating->payload, sizeof(*error));
			terminate_text(error->text);
			return -1;
		}
		if (link_send(&migrating->link, frame.type, migrating->payload, frame.size, error) < 0)
			return -1;
	} while (frame.type != FRAME_MARK);
	return link_await_taken(&migrating->link, error);
}

/* Returns the bytes that it took. */
static int64_t send_round(struct migrating *migrating, enum order order, bool *is_last, struct error *error)
{
	uint64_t before = migrating->link.sent;
	int round = ask_for_round(migrating, order, is_last, error);
	bool failed = round < 0 || forward_to_mark(migrating, round, error) < 0 ||
	              (before == 0 && forward_to_mark(migrating, round, error) < 0);

	fd_close(&round);
	migrating->rounds++;
	return failed ? -1 : (int64_t)(migrating->link.sent - before);
}

/* A fork that the guest has asked for must have its answer first. */
static int send_last_round(struct migrating *migrating, struct error *error)
{
	bool is_last;

	migrating->stopped = now_ns();
	while (send_round(migrating, ORDER_LAST_ROUND, &is_last, error) >= 0) {
		if (is_last)
			return 0;
		if (now_ns() - migrating->stopped > migrating->link.timeout_ns)
			return fail(
				error,
				"its guest is still waiting for a fork or for slow I/O; try again, or raise --timeout");
		poll(NULL, 0, RETRY_MS);
	}
	return -1;
}

/* On success the guest is stopped, and the receiver needs nothing but FRAME_GO. */
static int send_vm(struct migrating *migrating, struct error *error)
{
	bool is_last;
	int64_t size = send_round(migrating, ORDER_ROUND, &is_last, error), before;

	if (size < 0 || link_await_passed(&migrating->link, 0, error) < 0)
		return -1;
	while (migrating->rounds + 1 < ROUNDS_MAX) {
		before = size;
		size = send_round(migrating, ORDER_ROUND, &is_last, error);
		if (size < 0)
			return -1;
		if ((uint64_t)size <= SMALL_ENOUGH || (migrating->rounds > 2 && size > before / 4 * 3))
			break;
	}
	return send_last_round(migrating, error);
}

enum outcome { OUTCOME_STAYED, OUTCOME_UNCONFIRMED, OUTCOME_MOVED };

static enum outcome hand_over(struct migrating *migrating, struct error *error)
{
	struct link *link = &migrating->link;
	uint64_t before = link->sent;

	if (give_order(migrating, ORDER_COMMIT, error) < 0 || link_send(link, FRAME_GO, NULL, 0, error) < 0)
		return OUTCOME_STAYED;
	if (link_await_taken(link, error) < 0)
		return link_was_dropped_by(link, before) ? OUTCOME_STAYED : OUTCOME_UNCONFIRMED;
	migrating->handed_over = now_ns();
	return link_await_passed(link, link->sent, error) < 0 ? OUTCOME_UNCONFIRMED : OUTCOME_MOVED;
}

/* The VM closes the socket once it has acted. Returns whether it took the order. */
static bool conclude(struct migrating *migrating, enum outcome outcome)
{
	struct error ignored;
	bool taken =
		outcome != OUTCOME_UNCONFIRMED &&
		give_order(migrating, outcome == OUTCOME_MOVED ? ORDER_END : ORDER_CANCEL, &ignored) == 0;

	shutdown(migrating->source.fd, SHUT_WR);
	client_await_end(&migrating->source, &ignored);
	link_close(&migrating->link, outcome != OUTCOME_MOVED);
	return taken;
}

static void migrate(struct migrating *migrating)
{
	const char *name = migrating->source.name;
	struct error error;
	enum outcome outcome = send_vm(migrating, &error) < 0 ? OUTCOME_STAYED : hand_over(migrating, &error);
	bool taken = conclude(migrating, outcome);

	if (outcome == OUTCOME_STAYED)
		die(EXIT_FATAL, "'%s' has not moved: %s", name, error.text);
	if (outcome == OUTCOME_UNCONFIRMED)
		die(EXIT_UNCONFIRMED,
		    "'%s' may have moved, so it is paused: %s; use lkvm stop if it runs there, or else lkvm resume",
		    name, error.text);
	if (!taken)
		die(EXIT_UNCONFIRMED, "'%s' has moved, but may be left paused here; use lkvm stop", name);
	diag(DIAG_INFO, DIAG_INFO, "'%s' has moved: %.1f MiB in %d rounds, of which the last took %.2f ms",
	     name, (double)migrating->link.sent / MIB, migrating->rounds,
	     (double)(migrating->handed_over - migrating->stopped) * 1000 / NS_PER_SECOND);
}

void migrate_vm(int home, const char *name, char *const *command, int64_t timeout_ns)
{
	struct migrating migrating = { .link = { timeout_ns, keep_source_waiting } };
	const double patience = (double)(timeout_ns + 2 * HEARTBEAT_NS) / NS_PER_SECOND;
	struct error error;

	if (client_open(&migrating.source, home, name, PATIENCE_MS, &error) < 0 ||
	    !client_call(
		    &migrating.source,
		    json_pack("{sssisf}", "op", "migrate", "version", ORDERS_VERSION, "timeout", patience),
		    &error) ||
	    link_open(&migrating.link, command, &error) < 0)
		die_of(&error);
	migrating.payload = malloc(FORMAT_MAX_STATE);
	if (!migrating.payload)
		die(EXIT_FATAL, "there is no memory to migrate '%s' with; free some", name);
	migrate(&migrating);
	free(migrating.payload);
}
