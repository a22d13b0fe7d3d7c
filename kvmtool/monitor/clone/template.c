#include "monitor/clone/template.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/clone/freeze.h"
#include "monitor/monitor.h"

/* How many clones report their working set, one after another. */
enum { WORKING_SET_REPORTS = 3 };

bool monitor_is_template(const struct monitor *monitor)
{
	return monitor->process.template.status.is_template;
}

int monitor_check_runnable(const struct monitor *monitor, struct error *error)
{
	if (monitor_is_template(monitor))
		return fail(error, "'%s' is a template, which never runs; use a clone of it",
		            monitor->member.name);
	return 0;
}

int template_become(struct monitor *monitor, const struct child *child, struct error *error)
{
	struct template_status status = {
		.is_template = true,
		.reports_left = child->order.working_set ? WORKING_SET_REPORTS : 0,
		.pool_size = child->order.pool,
	};
	int64_t started = now_ns();

	record_set_template(monitor->member.record, &status);
	if (ram_freeze(&monitor->vm.ram, member_open_pagemap(&monitor->member), &status.memory, error) < 0 ||
	    monitor_begin_process(monitor, error) < 0 || server_attach(monitor, error) < 0)
		return -1;
	monitor->process.threads.holds = HOLD_FROZEN;
	status.freeze_ns = now_ns() - started;
	monitor->process.template = (struct template){ .status = status,
		                                       .working_set_report.fd = -1,
		                                       .announcement = child->reports };
	monitor->working_set.count = 0;
	pool_attach(monitor);
	loop_wake(&monitor->process.loop);
	return 0;
}

/*
 * Takes a clone's report of its working set, and renews the pool, which was built with the old set. If that
 * clone was dropped from the pool or killed, the socket closes with no report.
 */
static void take_report(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct template_status *status = &monitor->process.template.status;

	if (working_set_receive(monitor, watch->fd)) {
		status->reports_left--;
		status->written_pages = working_set_written_pages(&monitor->working_set);
		pool_renew(monitor);
	}
	loop_remove(&monitor->process.loop, watch);
}

int template_request_report(struct monitor *monitor)
{
	int pair[2];

	if (!monitor->process.template.status.reports_left ||
	    monitor->process.template.working_set_report.fd >= 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	loop_add(&monitor->process.loop, &monitor->process.template.working_set_report, pair[0], take_report,
	         monitor);
	return pair[1];
}

/* A template that cannot fill its pool the first time is not what was asked for, and goes. */
static void announce(struct monitor *monitor)
{
	struct template *template = &monitor->process.template;
	struct clone_report report = { .index = 1, .pid = getpid(), .template = template->status };

	if (template->pool.failed)
		child_give_up(monitor, template->announcement, -1, &template->pool.error);
	if (monitor->process.ending.at) {
		error_set(&report.error, "'%s' was stopped before it was ready", monitor->member.name);
		child_give_up(monitor, template->announcement, -1, &report.error);
	}
	/* If its source has been killed, nobody would hear of it. */
	if (poll(&(struct pollfd){ .fd = template->announcement }, 1, 0) > 0)
		child_give_up(monitor, template->announcement, -1, NULL);
	if (template->pool.built < template->status.pool_size)
		return;
	copy_text(report.name, monitor->member.name);
	PERSIST(write(template->announcement, &report, sizeof(report)));
	fd_close(&template->announcement);
}

static void record_status(struct monitor *monitor)
{
	struct template_status *old = &monitor->process.template.recorded,
			       *new = &monitor->process.template.status;

	if (old->is_template && old->reports_left == new->reports_left && old->pool_ready == new->pool_ready)
		return;
	*old = *new;
	record_set_template(monitor->member.record, new);
}

void template_serve(struct monitor *monitor)
{
	if (monitor_is_template(monitor))
		pool_refill(monitor);
	if (!monitor_is_template(monitor))
		return;
	record_status(monitor);
	if (monitor->process.template.announcement >= 0)
		announce(monitor);
}
