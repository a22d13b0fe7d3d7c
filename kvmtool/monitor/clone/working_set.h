/*
 * The pages that a VM's clones touch. Some clones report them (see survey.h), and later ones copy and map
 * them in one go, which costs far less than a guest fault for each. A clone keeps the set for its own clones.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/loop.h"

struct monitor;

enum { WORKING_SET_MAX_RUNS = 8192, WORKING_SET_MAX_WRITTEN_PAGES = 16384 };

/* So many clones report one after another. A template then has all that it wants. */
enum { WORKING_SET_FIRST_REPORTS = 3 };

struct page_run {
	uint32_t first; /* the guest's page number */
	uint16_t count;
	uint16_t written;
};

struct learning {
	uint64_t reports;
	int64_t next_report; /* a live VM changes, so it asks for another from then on */
	int64_t rest_ns;     /* how long that was after the last */
};

struct working_set {
	struct page_run *runs;
	uint32_t count;
	struct learning learning;
};

/* Where a source awaits a clone's report. */
struct report_inbox {
	bool is_open;
	struct watch watch;
};

/* In a clone that has not run yet. What the host cannot do is left to page faults. */
void working_set_map(struct monitor *monitor);

/* Follows that in a template's pool, whose clones have the time, and RAM that will not change. */
int working_set_touch(struct monitor *monitor, struct error *error);

/* Returns the socket on which the next clone is to report, or -1 if it need not. */
int working_set_request_report(struct monitor *monitor);

/* The set as one message. The second returns false, and keeps the old set, if what came is none. */
void working_set_send(const struct working_set *set, int socket);
bool working_set_receive(struct monitor *monitor, int socket);

/* Takes a copy of `set` in place of the VM's own. Returns false if it is not one for this VM. */
bool working_set_adopt(struct monitor *monitor, const struct working_set *set);

uint64_t working_set_written_pages(const struct working_set *set);
