/*
 * A template is a copy of a VM that never runs. It has no KVM objects, and its RAM is a private mapping of a
 * file that it never touches, so fork(2) has no page tables to copy.
 */
#pragma once

#include "monitor/clone/pool.h"
#include "protocol/template_status.h"

struct child;

struct template
{
	struct template_status status, recorded;
	struct pool pool;
	struct watch working_set_report; /* its fd is -1 unless a clone is to report on it */
	int announcement;                /* the pipe on which the source awaits a full pool, or -1 */
};

bool monitor_is_template(const struct monitor *monitor);

/* Fails for a template. */
int monitor_check_runnable(const struct monitor *monitor, struct error *error);

/* Turns a new child that has joined its family into a template. On success it takes over `child->reports`. */
int template_become(struct monitor *monitor, const struct child *child, struct error *error);

/* Returns the socket on which the next clone is to report its working set, or -1 if it need not. */
int template_request_report(struct monitor *monitor);

/* Called after each turn of the event loop. It forks, so like fork_queue_serve() it may return in a clone. */
void template_serve(struct monitor *monitor);
