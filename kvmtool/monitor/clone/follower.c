#include "monitor/clone/follower.h"

#include <unistd.h>

#include "monitor/clone/update.h"
#include "monitor/monitor.h"

enum { START_PATIENCE_MS = 50 };

struct follower {
	struct watch source;
	bool has_message;
	struct follower_status status, told;
	uint64_t reports_told;
};

/* The message is read between turns of the loop, since serving it may fork. */
static void note_message(void *follower, struct watch *watch)
{
	(void)watch;
	((struct follower *)follower)->has_message = true;
}

/* A clone has no pool of this kind, since it starts its process afresh. */
static bool is_follower(const struct monitor *monitor)
{
	return monitor->process.pool.size;
}

/* Makes the clones that the pool lacked. */
static void fork_the_rest(struct monitor *monitor, struct update *update, struct child *order)
{
	const pid_t pid = fork();
	struct error error;

	if (pid < 0) {
		error_set_errno(&error, "cannot fork the monitor");
		child_report_failure(order->reports, &error);
	} else if (pid == 0 && update_load_state(update, monitor, &error) < 0) {
		child_give_up(monitor, order->reports, order->built, &error);
	} else if (pid == 0) {
		child_start(monitor, order);
	}
}

/* On a host with few cores, the follower's own work would delay them. Their source closes the pipe at their
 * start. */
static void let_clones_start(const struct follower *follower, struct child *order)
{
	struct pollfd ends[] = { { .fd = order->reports }, { .fd = follower->source.fd, .events = POLLIN } };

	fd_close(&order->built);
	poll(ends, ARRAY_SIZE(ends), START_PATIENCE_MS);
}

static void take_update(struct monitor *monitor, struct follower *follower)
{
	struct update update;
	struct child order;
	struct error error;
	const int has_order = update_receive(follower->source.fd, &update, &order);
	bool lacks_clones;

	if (has_order < 0)
		_exit(0);
	if (has_order)
		pool_hand_over(monitor, &update, &order);
	lacks_clones = has_order && order.first <= order.order.count;
	if (has_order && !lacks_clones)
		let_clones_start(follower, &order);
	if (update_load_pages(&update, monitor, NULL, &error) < 0) {
		if (lacks_clones)
			child_report_failure(order.reports, &error);
		_exit(EXIT_FATAL);
	}
	if (lacks_clones)
		fork_the_rest(monitor, &update, &order);
	if (!is_follower(monitor))
		return;
	if (has_order)
		child_close_pipes(&order);
	if (update.page_count)
		pool_update(monitor, &update);
	update_close(&update);
	follower->status.updates++;
}

static void tell_source(const struct monitor *monitor, struct follower *follower)
{
	struct follower_status *status = &follower->status, *told = &follower->told;
	const struct pool *pool = &monitor->process.pool;

	status->ready = pool->ready;
	status->working_set_follows = monitor->working_set.learning.reports != follower->reports_told;
	status->failure = pool->failed && !*told->failure.text ? pool->error : (struct error){ 0 };
	if (status->updates == told->updates && status->ready == told->ready &&
	    !status->working_set_follows && !*status->failure.text)
		return;
	if (fd_send(follower->source.fd, status, sizeof(*status), NULL, 0) == 0 &&
	    status->working_set_follows)
		working_set_send(&monitor->working_set, follower->source.fd);
	*told = *status;
	told->failure = pool->failed ? pool->error : (struct error){ 0 };
	follower->reports_told = monitor->working_set.learning.reports;
}

void follower_serve(struct monitor *monitor, int socket, uint32_t pool_size)
{
	struct follower follower = { .reports_told = monitor->working_set.learning.reports };
	struct error error;

	setpgid(0, 0);
	virtio_drop_all_state(&monitor->machine.virtio);
	if (monitor_begin_process(monitor, &error) < 0)
		_exit(EXIT_FATAL);
	monitor->process.threads.holds = HOLD_FROZEN;
	pool_attach(monitor, pool_size);
	loop_add(&monitor->process.loop, &follower.source, socket, note_message, &follower);
	while (!monitor->process.ending.at) {
		follower.has_message = false;
		loop_turn(&monitor->process.loop, pool_timeout_ms(monitor));
		if (follower.has_message)
			take_update(monitor, &follower);
		else
			pool_refill(monitor);
		if (!is_follower(monitor))
			return;
		tell_source(monitor, &follower);
	}
	_exit(0);
}
