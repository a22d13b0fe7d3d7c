#include "monitor/clone/template.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/title.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/clone/freeze.h"
#include "monitor/monitor.h"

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
		.reports_left = child->order.working_set ? WORKING_SET_FIRST_REPORTS : 0,
		.pool_size = child->order.pool,
	};
	int64_t started = now_ns();

	title_set("lkvm: template %s", monitor->member.name);
	record_set_template(monitor->member.record, &status);
	if (ram_freeze(&monitor->vm.ram, member_open_pagemap(&monitor->member), &status.memory, error) < 0 ||
	    monitor_begin_process(monitor, error) < 0 || server_attach(monitor, error) < 0)
		return -1;
	monitor->process.threads.holds = HOLD_FROZEN;
	status.freeze_ns = now_ns() - started;
	monitor->process.template = (struct template){ .status = status, .announcement = child->reports };
	monitor->working_set = (struct working_set){ .runs = monitor->working_set.runs };
	pool_attach(monitor, status.pool_size);
	loop_wake(&monitor->process.loop);
	return 0;
}

void template_note_report(struct monitor *monitor)
{
	struct template_status *status = &monitor->process.template.status;

	if (!monitor_is_template(monitor))
		return;
	status->reports_left--;
	status->written_pages = working_set_written_pages(&monitor->working_set);
}

/* A template that cannot fill its pool the first time is not what was asked for, and goes. */
static void announce(struct monitor *monitor)
{
	struct template *template = &monitor->process.template;
	struct clone_report report = { .index = 1, .pid = getpid(), .template = template->status };

	if (monitor->process.pool.failed)
		child_give_up(monitor, template->announcement, -1, &monitor->process.pool.error);
	if (monitor->process.ending.at) {
		error_set(&report.error, "'%s' was stopped before it was ready", monitor->member.name);
		child_give_up(monitor, template->announcement, -1, &report.error);
	}
	/* If its source has been killed, nobody would hear of it. */
	if (poll(&(struct pollfd){ .fd = template->announcement }, 1, 0) > 0)
		child_give_up(monitor, template->announcement, -1, NULL);
	if (monitor->process.pool.built < template->status.pool_size)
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
	monitor->process.template.status.pool_ready = monitor->process.pool.ready;
	record_status(monitor);
	if (monitor->process.template.announcement >= 0)
		announce(monitor);
}
