/*
 * A template is a copy of a VM that never runs. It has no KVM objects, and its RAM is a private mapping of a
 * file that it never touches, so fork(2) has no page tables to copy.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "protocol/template_status.h"

struct child;
struct monitor;

struct template
{
	struct template_status status, recorded;
	int announcement; /* the pipe on which the source awaits a full pool, or -1 */
};

bool monitor_is_template(const struct monitor *monitor);

/* Fails for a template. */
int monitor_check_runnable(const struct monitor *monitor, struct error *error);

/* Turns a new child that has joined its family into a template. On success it takes over `child->reports`. */
int template_become(struct monitor *monitor, const struct child *child, struct error *error);

/* For a new working set. It does nothing in a VM that is no template. */
void template_note_report(struct monitor *monitor);

/* Called after each turn of the event loop. It forks, so like fork_queue_serve() it may return in a clone. */
void template_serve(struct monitor *monitor);
