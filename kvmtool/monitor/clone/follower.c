#include "monitor/clone/follower.h"

#include <unistd.h>

#include "base/title.h"
#include "monitor/clone/update.h"
#include "monitor/monitor.h"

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

/* This turns false once a call has returned in a clone, which starts its struct process afresh. */
static bool is_follower(const struct monitor *monitor)
{
	return monitor->process.pool.size;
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
		ram_allow_huge_pages(&monitor->vm.ram, true);
		child_start(monitor, order);
	}
}

/* If the follower and its pool would take every core, they leave them to the new clones' jobs for a while. */
static void let_clones_work(const struct monitor *monitor, const struct follower *follower)
{
	if (monitor->host_cpus <= 1 + monitor->process.pool.size)
		poll(&(struct pollfd){ .fd = follower->source.fd, .events = POLLIN }, 1, POOL_REST_MS);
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
	if (has_order && !lacks_clones) {
		child_close_pipes(&order);
		tell_source(monitor, follower);
		let_clones_work(monitor, follower);
	}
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

void follower_serve(struct monitor *monitor, int socket, uint32_t pool_size)
{
	struct follower follower = { .reports_told = monitor->working_set.learning.reports };
	struct error error;

	setpgid(0, 0);
	title_set("lkvm: follower of %s", monitor->member.name);
	member_rank_as_clone(&monitor->member);
	/* Each page of an update could otherwise take 2 MiB, here and in every waiting clone. */
	ram_allow_huge_pages(&monitor->vm.ram, false);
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
