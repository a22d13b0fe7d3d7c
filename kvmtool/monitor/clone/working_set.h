/*
 * The pages that a template's clones touch. Its first clones report them, and later ones copy and map them in
 * one go, which costs far less than a guest fault for each.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/loop.h"

struct monitor;

enum { WORKING_SET_MAX_RUNS = 8192, WORKING_SET_MAX_WRITTEN_PAGES = 16384 };

struct page_run {
	uint32_t first; /* the guest's page number */
	uint16_t count;
	uint16_t written;
};

struct working_set {
	struct page_run *runs;
	uint32_t count;
};

/* A clone's duty to tell its template which pages it has touched. */
struct working_set_report {
	bool is_owed;
	int socket;
	struct watch timer;
};

/* In a clone that has not run yet. What the host cannot do is left to page faults. */
void working_set_map(struct monitor *monitor);

/* Has a clone report on `socket` after its first seconds, or when it ends if that is sooner. */
void working_set_report_later(struct monitor *monitor, int socket);
void working_set_report(struct monitor *monitor);

/* In a template. Returns false, and keeps the old set, if what came is no report. */
bool working_set_receive(struct monitor *monitor, int socket);

uint64_t working_set_written_pages(const struct working_set *set);
