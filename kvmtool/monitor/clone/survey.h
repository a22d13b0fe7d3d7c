/*
 * A clone finds out which pages it has touched, tells its source, and keeps the result for its own clones.
 *
 * A template's clone starts with no page tables, so the host's show what it has touched. A live VM's clone
 * inherits them all. There the written pages are those that nobody shares, and the read ones are found by
 * probing KVM's page tables, which takes a system call or two for each page.
 */
#pragma once

#include "core/pre_fault.h"
#include "monitor/clone/load.h"
#include "monitor/clone/working_set.h"

enum { SURVEY_DESCRIPTORS = 6 };

struct survey {
	bool of_live_clone;
	int socket;
	struct watch timer;
	struct load_meter load;
	unsigned int looks;

	bool source_lives;
	int pagemap;
	struct page_probe probe;
	uint64_t step; /* through RAM's blocks, in two passes */
	uint64_t probes, written;
	int64_t time_taken;
	struct working_set found;
};

/* In a clone, before monitor_build(). It takes over `socket`, and does nothing if that is -1. */
void survey_prepare(struct monitor *monitor, int socket, bool of_live_clone);

/* Once the clone runs. The survey comes after its first job, or at its end if that is sooner. */
void survey_schedule(struct monitor *monitor);

/* Whether one is owed that will probe KVM's page tables. */
bool survey_needs_page_tables(const struct monitor *monitor);

/* Drops such a survey, unless nothing is known yet. */
void survey_skip_unless_first(struct monitor *monitor);

/* A fork empties KVM's page tables. So this drops such a survey, or finishes it now if nothing is known yet.
 */
void survey_before_fork(struct monitor *monitor);

/* For a VM that has ended. The first lists the descriptors that the second needs, and counts them. */
size_t survey_list_descriptors(const struct monitor *monitor, int fds[SURVEY_DESCRIPTORS]);
void survey_finish(struct monitor *monitor);
