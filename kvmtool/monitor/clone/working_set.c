#include "monitor/clone/working_set.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/pagemap.h"
#include "core/pre_fault.h"
#include "monitor/monitor.h"

enum { REPORT_AFTER_SECONDS = 2, PAGEMAP_BATCH = 2048 };

static void *host_address(const struct monitor *monitor, const struct page_run *run)
{
	return ram_at(&monitor->vm.ram, run->first * GUEST_PAGE, run->count * GUEST_PAGE);
}

/* KVM faults only for reading, but maps a page as writable if the host's is by then. */
void working_set_map(struct monitor *monitor)
{
	const struct page_run *runs = monitor->working_set.runs,
			      *end = runs ? runs + monitor->working_set.count : NULL;
	bool can_pre_fault = true;

	/* KVM would log every page that it mapped, with no vCPU to stop when its ring is full. */
	if (monitor->vm.dirty.has_rings)
		return;
	for (const struct page_run *run = runs; run < end; run++)
		if (run->written)
			madvise(host_address(monitor, run), run->count * GUEST_PAGE, MADV_POPULATE_WRITE);
	for (const struct page_run *run = runs; run < end; run++) {
		struct pre_fault range = { .address = run->first * GUEST_PAGE,
			                   .size = run->count * GUEST_PAGE };

		while (can_pre_fault && range.size)
			can_pre_fault = ioctl(monitor->vm.vcpus[0].fd, PRE_FAULT_MEMORY, &range) == 0;
		if (!can_pre_fault && !run->written)
			madvise(host_address(monitor, run), run->count * GUEST_PAGE, MADV_POPULATE_READ);
	}
}

struct survey {
	struct page_run runs[WORKING_SET_MAX_RUNS];
	size_t count, written;
};

/* A page that is still the template's file has only been read. */
static void note_page(struct survey *survey, uint64_t number, uint64_t entry)
{
	struct page_run *last = survey->count ? &survey->runs[survey->count - 1] : NULL;
	bool written = !(entry & PAGEMAP_FILE);

	if (!(entry & PAGEMAP_PRESENT) || (written && ++survey->written > WORKING_SET_MAX_WRITTEN_PAGES))
		return;
	if (last && last->first + last->count == number && last->written == written &&
	    last->count < UINT16_MAX)
		last->count++;
	else if (survey->count < WORKING_SET_MAX_RUNS)
		survey->runs[survey->count++] = (struct page_run){ number, 1, written };
}

static void survey_region(struct survey *survey, int pagemap, const struct ram_region *region)
{
	uint64_t entries[PAGEMAP_BATCH], pages = region->size / host_page();
	const uint64_t parts = host_page() / GUEST_PAGE;

	for (uint64_t at = 0; at < pages; at += PAGEMAP_BATCH) {
		size_t count = pagemap_read(pagemap, region->host + at * host_page(), entries,
		                            MIN(pages - at, PAGEMAP_BATCH));

		for (size_t i = 0; i < count * parts; i++)
			note_page(survey, region->address / GUEST_PAGE + at * parts + i, entries[i / parts]);
	}
}

/* Pages that were mapped ahead of time show too, so each report includes the one before. */
void working_set_report(struct monitor *monitor)
{
	struct survey *survey = calloc(1, sizeof(*survey));
	/* At the VM's end its descriptors are closed, so a device's worker must not get the lock again. */
	const bool lets_go = !monitor->process.ending.at;
	int pagemap;

	if (lets_go)
		pthread_mutex_unlock(&monitor->process.lock);
	pagemap = member_open_pagemap(&monitor->member);
	for (size_t i = 0; survey && pagemap >= 0 && i < monitor->vm.ram.count; i++)
		survey_region(survey, pagemap, &monitor->vm.ram.regions[i]);
	if (lets_go)
		pthread_mutex_lock(&monitor->process.lock);
	if (survey)
		fd_send(monitor->process.report.socket, survey->runs, survey->count * sizeof(*survey->runs),
		        NULL, 0);
	free(survey);
	fd_close(&pagemap);
	close(monitor->process.report.socket);
	monitor->process.report.is_owed = false;
}

static void report_is_due(void *context, struct watch *watch)
{
	struct monitor *monitor = context;

	loop_remove(&monitor->process.loop, watch);
	working_set_report(monitor);
}

void working_set_report_later(struct monitor *monitor, int socket)
{
	monitor->process.report.is_owed = true;
	monitor->process.report.socket = socket;
	loop_add_timer(&monitor->process.loop, &monitor->process.report.timer,
	               REPORT_AFTER_SECONDS * NS_PER_SECOND, report_is_due, monitor);
}

uint64_t working_set_written_pages(const struct working_set *set)
{
	uint64_t pages = 0;

	for (uint32_t i = 0; i < set->count; i++)
		pages += set->runs[i].written ? set->runs[i].count : 0;
	return pages;
}

bool working_set_receive(struct monitor *monitor, int socket)
{
	struct working_set set = { .runs = calloc(WORKING_SET_MAX_RUNS, sizeof(*set.runs)) };
	ssize_t size =
		set.runs ? recv(socket, set.runs, WORKING_SET_MAX_RUNS * sizeof(*set.runs), MSG_DONTWAIT) : 0;
	bool valid = size > 0;

	set.count = valid ? size / sizeof(*set.runs) : 0;
	for (uint32_t i = 0; i < set.count; i++)
		valid = valid && host_address(monitor, &set.runs[i]);
	if (!valid || working_set_written_pages(&set) > WORKING_SET_MAX_WRITTEN_PAGES) {
		free(set.runs);
		return false;
	}
	free(monitor->working_set.runs);
	monitor->working_set = set;
	return true;
}
