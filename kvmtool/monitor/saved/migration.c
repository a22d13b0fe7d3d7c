/* The VM's side of a migration. It obeys protocol/migration_orders.h, and never waits for the stream. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/disk/contents.h"
#include "monitor/control/reply.h"
#include "monitor/monitor.h"
#include "monitor/saved/frozen.h"
#include "monitor/saved/round.h"
#include "protocol/migration_orders.h"

/* To copy this much stops the guest about as long as a fork would, and does not slow its next writes. */
#define SMALL_ROUND (4 * MIB)
#define PIPE_BYTES MIB

enum { BACKLOG_PASSES = 64 };

enum stage { STAGE_NEW, STAGE_COPYING, STAGE_STOPPED, STAGE_COMMITTED, STAGE_OVER };

struct migration {
	struct watch orders;
	struct watch timer; /* its fd is -1 until the guest is stopped */
	int64_t timeout_ns;
	enum stage stage;
};

static void abandon(struct monitor *monitor, struct migration *migration)
{
	if (migration->stage == STAGE_COMMITTED) {
		vcpus_hold(monitor, HOLD_PAUSED);
		console_notice(monitor, "Migration unconfirmed: paused, since the copy may be running");
	}
	dirty_watch_end(&monitor->vm);
	disks_stop_noting(&monitor->machine.virtio);
	vcpus_release(monitor, HOLD_MIGRATING);
	if (migration->timer.fd >= 0)
		loop_remove(&monitor->process.loop, &migration->timer);
	loop_remove(&monitor->process.loop, &migration->orders);
	arena_free(migration);
	monitor->process.saving.migration = NULL;
}

/* Orders that have been sent can still be read, and the end follows them. */
static void time_out(void *context, struct watch *timer)
{
	struct monitor *monitor = context;

	loop_remove(&monitor->process.loop, timer);
	shutdown(monitor->process.saving.migration->orders.fd, SHUT_RD);
}

static void restart_timer(struct monitor *monitor, struct migration *migration)
{
	if (migration->timer.fd >= 0)
		loop_remove(&monitor->process.loop, &migration->timer);
	if (loop_add_timer(&monitor->process.loop, &migration->timer, migration->timeout_ns, time_out,
	                   monitor) < 0)
		shutdown(migration->orders.fd, SHUT_RD);
}

static bool is_small(const struct monitor *monitor, const uint64_t *dirty)
{
	uint64_t words = howmany(ram_size(&monitor->vm.ram) / host_page(), 64), pages = 0;

	for (uint64_t i = 0; i < words; i++)
		if (dirty[i])
			pages += __builtin_popcountll(dirty[i]);
	return pages * host_page() <= SMALL_ROUND;
}

static int copy_to_memory(struct monitor *monitor, struct round round, struct error *error)
{
	int fd = memfd_create("lkvm-round", MFD_CLOEXEC);

	round.limit = SMALL_ROUND;
	if (fd >= 0 && (round_write(monitor, &round, fd, error) < 0 || lseek(fd, 0, SEEK_SET) < 0))
		fd_close(&fd);
	return fd;
}

static int copy_by_fork(struct monitor *monitor, const struct round *round, struct error *error)
{
	int64_t pause_ns;
	int ends[2];
	pid_t copy;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot make a pipe to lkvm migrate");
	copy = frozen_copy_for(monitor, ends[1], &pause_ns, error);
	if (copy == 0) {
		fcntl(ends[1], F_SETPIPE_SZ, PIPE_BYTES);
		if (round_write(monitor, round, ends[1], error) < 0)
			round_write_failure(ends[1], error);
		_exit(0);
	}
	close(ends[1]);
	if (copy < 0)
		fd_close(&ends[0]);
	return ends[0];
}

/* Whatever is left pending would be done twice: here while the state is on its way, and again in the copy. */
static bool finish_pending_io(struct monitor *monitor)
{
	for (int pass = 0; pass < BACKLOG_PASSES; pass++)
		if (!virtio_serve_backlog(&monitor->machine))
			return !monitor->process.forks.serving_guest;
	return false;
}

/* With the vCPUs parked. Reading their state can write to RAM, so it comes before the log is taken. */
static int copy_round(struct monitor *monitor, bool is_first, bool is_last, struct error *error)
{
	struct round round = { .is_last = is_last,
		               .is_paused = monitor->process.threads.holds & HOLD_PAUSED,
		               .limit = UINT64_MAX };
	int fd = -1;

	if (monitor->process.ending.at)
		return fail(error, "'%s' has ended; see lkvm list --ended", monitor->member.name);
	if (is_last && (virtio_quiesce_all(&monitor->machine, error) < 0 || vm_save(&monitor->vm, error) < 0))
		return -1;
	if (!is_first && !(round.dirty = dirty_watch_take(&monitor->vm, error)))
		return -1;
	if (round.dirty && is_small(monitor, round.dirty))
		fd = copy_to_memory(monitor, round, error);
	if (fd < 0)
		fd = copy_by_fork(monitor, &round, error);
	if (fd >= 0 && !is_last && disks_note_changes(&monitor->machine.virtio, error) < 0)
		fd_close(&fd);
	return fd;
}

static bool give_round(struct monitor *monitor, struct migration *migration, bool wants_last)
{
	bool is_first = migration->stage == STAGE_NEW, sent;
	struct round_reply reply = { 0 };
	struct error error;
	int fd = -1;

	if (!is_first || dirty_watch_begin(&monitor->vm, &error) == 0) {
		vcpus_hold(monitor, HOLD_MIGRATING);
		vcpus_await_parked(monitor);
		reply.is_last = wants_last && !is_first && finish_pending_io(monitor);
		fd = copy_round(monitor, is_first, reply.is_last, &error);
	}
	if (fd < 0)
		error_set(&reply.error, "%s", error.text);
	sent = fd_send(migration->orders.fd, &reply, sizeof(reply), &fd, fd >= 0) == 0 && fd >= 0;
	fd_close(&fd);
	migration->stage = reply.is_last ? STAGE_STOPPED : STAGE_COPYING;
	if (wants_last)
		restart_timer(monitor, migration);
	else
		vcpus_release(monitor, HOLD_MIGRATING);
	return sent;
}

/* Returns false if that is the end of a migration that has failed. */
static bool obey(struct monitor *monitor, struct migration *migration, enum order order)
{
	switch (order) {
	case ORDER_ROUND:
	case ORDER_LAST_ROUND:
		return migration->stage <= STAGE_COPYING &&
		       give_round(monitor, migration, order == ORDER_LAST_ROUND);
	case ORDER_WAIT:
		if (migration->timer.fd >= 0)
			restart_timer(monitor, migration);
		return true;
	case ORDER_COMMIT:
		if (migration->stage != STAGE_STOPPED)
			return false;
		migration->stage = STAGE_COMMITTED;
		return true;
	case ORDER_END:
		if (migration->stage != STAGE_COMMITTED)
			return false;
		migration->stage = STAGE_OVER;
		migration->orders.events = 0;
		monitor_end(monitor, 0, "migrated");
		return true;
	case ORDER_CANCEL:
		migration->stage = STAGE_OVER;
		return false;
	default:
		return false;
	}
}

static void take_order(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct migration *migration = container_of(watch, struct migration, orders);
	uint8_t order;
	ssize_t count = read(watch->fd, &order, 1);

	if (count < 0 && errno == EAGAIN)
		return;
	if (count != 1 || !obey(monitor, migration, order))
		abandon(monitor, migration);
}

/* A new request may be read before the hang-up of the last migration's client, so this looks for that. */
static bool is_under_way(struct monitor *monitor)
{
	struct migration *migration;

	while ((migration = monitor->process.saving.migration) &&
	       poll(&(struct pollfd){ .fd = migration->orders.fd }, 1, 0) > 0)
		take_order(monitor, &migration->orders);
	return migration;
}

int migrate_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                          struct error *error)
{
	struct migration *migration;
	const char *operation;
	json_error_t problem;
	json_int_t version;
	double timeout;

	if (json_unpack_ex(request, &problem, JSON_STRICT, "{sssIsF}", "op", &operation, "version", &version,
	                   "timeout", &timeout) < 0 ||
	    version != ORDERS_VERSION || !(timeout >= 1 && timeout <= 2.0 * TIMEOUT_MAX_SECONDS))
		return fail(error, "'%s' cannot take this request; migrate it with the lkvm that started it",
		            monitor->member.name);
	if (monitor_is_template(monitor))
		return fail(error, "'%s' is a template, which never runs; use lkvm save",
		            monitor->member.name);
	if (is_under_way(monitor))
		return fail(error, "'%s' is migrating already; wait for that lkvm migrate, or end it",
		            monitor->member.name);
	migration = arena_alloc(&monitor->process.heap, sizeof(*migration));
	if (!migration)
		return fail_errno(error, "cannot begin the migration");
	*migration = (struct migration){ .timer.fd = -1, .timeout_ns = (int64_t)(timeout * NS_PER_SECOND) };
	loop_add(&monitor->process.loop, &migration->orders, connection_take_socket(monitor, connection),
	         take_order, monitor);
	reply_json_now(migration->orders.fd, json_object());
	monitor->process.saving.migration = migration;
	live_pool_suspend(monitor);
	return 0;
}

bool migration_is_settled(const struct monitor *monitor)
{
	return monitor->process.saving.migration && monitor->process.saving.migration->stage >= STAGE_STOPPED;
}
