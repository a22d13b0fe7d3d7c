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

static void *host_address(const struct vm *vm, const struct page_run *run)
{
	return ram_at(&vm->ram, run->first * PAGE, run->count * PAGE);
}

/* KVM faults only for reading, but maps a page as writable if the host's is by then. */
void working_set_map(struct vm *vm)
{
	const struct page_run *runs = vm->working_set.runs, *end = runs ? runs + vm->working_set.count : NULL;
	bool can_pre_fault = true;

	for (const struct page_run *run = runs; run < end; run++)
		if (run->written)
			madvise(host_address(vm, run), run->count * PAGE, MADV_POPULATE_WRITE);
	for (const struct page_run *run = runs; run < end; run++) {
		struct pre_fault range = { .address = run->first * PAGE, .size = run->count * PAGE };

		while (can_pre_fault && range.size)
			can_pre_fault = ioctl(vm->vcpus[0].fd, PRE_FAULT_MEMORY, &range) == 0;
		if (!can_pre_fault && !run->written)
			madvise(host_address(vm, run), run->count * PAGE, MADV_POPULATE_READ);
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
	uint64_t entries[PAGEMAP_BATCH], pages = region->size / PAGE;

	for (uint64_t at = 0; at < pages; at += PAGEMAP_BATCH) {
		size_t count = pagemap_read(pagemap, region->host + at * PAGE, entries,
		                            MIN(pages - at, PAGEMAP_BATCH));

		for (size_t i = 0; i < count; i++)
			note_page(survey, region->address / PAGE + at + i, entries[i]);
	}
}

/* Pages that were mapped ahead of time show too, so each report includes the one before. */
void working_set_report(struct vm *vm)
{
	struct survey *survey = calloc(1, sizeof(*survey));
	int pagemap;

	pthread_mutex_unlock(&vm->lock);
	pagemap = member_open_pagemap(&vm->member);
	for (size_t i = 0; survey && pagemap >= 0 && i < vm->ram.count; i++)
		survey_region(survey, pagemap, &vm->ram.regions[i]);
	pthread_mutex_lock(&vm->lock);
	if (survey)
		fd_send(vm->working_set.report, survey->runs, survey->count * sizeof(*survey->runs), NULL, 0);
	free(survey);
	fd_close(&pagemap);
	close(vm->working_set.report);
	vm->working_set.reporting = false;
}

static void report_is_due(struct vm *vm, struct watch *watch)
{
	loop_remove(&vm->loop, watch);
	working_set_report(vm);
}

void working_set_report_later(struct vm *vm, int socket)
{
	vm->working_set.reporting = true;
	vm->working_set.report = socket;
	loop_add_timer(&vm->loop, &vm->working_set.report_due, REPORT_AFTER_SECONDS * NS_PER_SECOND,
	               report_is_due);
}

uint64_t working_set_written_pages(const struct working_set *set)
{
	uint64_t pages = 0;

	for (uint32_t i = 0; i < set->count; i++)
		pages += set->runs[i].written ? set->runs[i].count : 0;
	return pages;
}

bool working_set_receive(struct vm *vm, int socket)
{
	struct working_set set = { .runs = calloc(WORKING_SET_MAX_RUNS, sizeof(*set.runs)) };
	ssize_t size =
		set.runs ? recv(socket, set.runs, WORKING_SET_MAX_RUNS * sizeof(*set.runs), MSG_DONTWAIT) : 0;
	bool valid = size > 0;

	set.count = valid ? size / sizeof(*set.runs) : 0;
	for (uint32_t i = 0; i < set.count; i++)
		valid = valid && host_address(vm, &set.runs[i]);
	if (!valid || working_set_written_pages(&set) > WORKING_SET_MAX_WRITTEN_PAGES) {
		free(set.runs);
		return false;
	}
	free(vm->working_set.runs);
	vm->working_set = set;
	return true;
}
