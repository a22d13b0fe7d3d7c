#include "monitor/clone/survey.h"

#include <errno.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/pagemap.h"
#include "monitor/monitor.h"

/* A survey begins after half a second at the least, and two at the most. */
#define LOOK_EVERY_NS (NS_PER_SECOND / 4)
enum { LEAST_LOOKS = 2, MOST_LOOKS = 8 };

/* A guest that still runs is stopped for this long at a time, and then runs for half as long. */
#define SLICE_NS (NS_PER_SECOND / 250)

enum { BLOCK_PAGES = HUGE_PAGE_SIZE / GUEST_PAGE };
enum { MOST_PROBES = 65536, MOST_LIVE_WRITTEN_PAGES = 4096 };

/* Probes go through a block in steps of this many pages. If the first few all hit, it counts as wholly used.
 */
enum { PROBE_STRIDE = 197, HITS_FOR_WHOLE = 12 };

/* A source waits this many times as long as a survey took before it asks for the next. */
enum { REST_FACTOR = 50 };

enum use { UNUSED, READ, WRITTEN };

/* As much RAM as a huge page holds. */
struct block {
	uint64_t address;
	size_t pages, present, exclusive;
	uint64_t entries[BLOCK_PAGES]; /* from the pagemap, for each of the guest's pages */
	uint8_t uses[BLOCK_PAGES];
};

static uint64_t count_blocks(const struct ram *ram)
{
	return howmany(ram_size(ram), HUGE_PAGE_SIZE);
}

static void read_block(struct block *block, const struct ram *ram, int pagemap, uint64_t index)
{
	const uint64_t at = index * HUGE_PAGE_SIZE, parts = host_page() / GUEST_PAGE;
	const size_t count = pagemap_read(pagemap, ram->regions[0].host + at, block->entries,
	                                  MIN(ram_size(ram) - at, HUGE_PAGE_SIZE) / host_page());

	block->address = ram_address(ram, at);
	block->pages = count * parts;
	block->present = block->exclusive = 0;
	memset(block->uses, UNUSED, sizeof(block->uses));
	for (size_t page = block->pages; page--;) {
		const uint64_t entry = block->entries[page] = block->entries[parts > 1 ? page / parts : page];

		block->present += !!(entry & PAGEMAP_PRESENT);
		block->exclusive += pagemap_is_exclusive(entry);
	}
}

static void note_uses(struct survey *survey, const struct block *block)
{
	const uint64_t most_written =
		survey->of_live_clone ? MOST_LIVE_WRITTEN_PAGES : WORKING_SET_MAX_WRITTEN_PAGES;
	struct working_set *set = &survey->found;

	for (size_t page = 0; page < block->pages; page++) {
		struct page_run *last = set->count ? &set->runs[set->count - 1] : NULL;
		const uint64_t number = block->address / GUEST_PAGE + page;
		const bool written = block->uses[page] == WRITTEN;

		if (block->uses[page] == UNUSED || (written && ++survey->written > most_written))
			continue;
		/* A live VM's runs stay within blocks, since a clone that reports leaves out whole blocks. */
		if (last && last->first + last->count == number && last->written == written &&
		    last->count < UINT16_MAX && (page || !survey->of_live_clone))
			last->count++;
		else if (set->count < WORKING_SET_MAX_RUNS)
			set->runs[set->count++] = (struct page_run){ number, 1, written };
	}
}

/* A page that is still the template's file has only been read. */
static void find_uses_in_file(struct block *block)
{
	for (size_t page = 0; page < block->pages; page++)
		if (block->entries[page] & PAGEMAP_PRESENT)
			block->uses[page] = block->entries[page] & PAGEMAP_FILE ? READ : WRITTEN;
}

static bool is_partly_exclusive(const struct block *block)
{
	return block->exclusive && block->exclusive < block->pages;
}

/* Once the source has ended, every page may be exclusive. */
static enum use use_of(const struct survey *survey, const struct block *block, size_t page)
{
	const bool shows_writes = survey->source_lives || is_partly_exclusive(block);

	return shows_writes && pagemap_is_exclusive(block->entries[page]) ? WRITTEN : READ;
}

/* Only pages that are there are probed, since mapping another would take memory. */
static void probe_block(struct survey *survey, const struct vm *vm, struct block *block)
{
	size_t tried = 0, hits = 0;

	for (size_t step = 0; step < BLOCK_PAGES; step++) {
		const size_t page = step * PROBE_STRIDE % BLOCK_PAGES;
		enum probe_result result;

		if (page >= block->pages || !(block->entries[page] & PAGEMAP_PRESENT))
			continue;
		result = probe_page(&survey->probe, vm, block->address + page * GUEST_PAGE);
		if (result == PROBE_FAILED && (errno == EOPNOTSUPP || errno == ENOTTY || errno == EINVAL))
			fd_close(&survey->probe.statistics);
		if (result == PROBE_FAILED || result == PROBE_HUGE_PAGE)
			break;
		tried++;
		if (result != PROBE_WAS_MAPPED)
			continue;
		block->uses[page] = use_of(survey, block, page);
		if (++hits == HITS_FOR_WHOLE && tried == hits && block->present == BLOCK_PAGES &&
		    !is_partly_exclusive(block)) {
			memset(block->uses, block->uses[page], sizeof(block->uses));
			break;
		}
	}
	survey->probes += tried;
}

/*
 * Blocks with some written pages come first, since they have been split, and hold most of the small pages. On
 * a host that cannot be probed, those written pages are all that is found.
 */
static void find_uses_in_live(struct survey *survey, const struct vm *vm, struct block *block,
                              bool is_first_pass)
{
	if (is_partly_exclusive(block) != is_first_pass)
		return;
	if (survey->probe.statistics >= 0 && survey->probes < MOST_PROBES)
		probe_block(survey, vm, block);
	for (size_t page = 0; survey->probe.statistics < 0 && is_first_pass && page < block->pages; page++)
		block->uses[page] = pagemap_is_exclusive(block->entries[page]) ? WRITTEN : UNUSED;
}

static bool is_awaited(const struct survey *survey)
{
	return poll(&(struct pollfd){ .fd = survey->socket }, 1, 0) == 0;
}

static bool begin(struct monitor *monitor, struct survey *survey)
{
	survey->found.runs =
		arena_alloc(&monitor->process.heap, WORKING_SET_MAX_RUNS * sizeof(struct page_run));
	survey->pagemap = member_open_pagemap(&monitor->member);
	if (survey->of_live_clone)
		probe_open(&survey->probe, &monitor->vm);
	return survey->found.runs && survey->pagemap >= 0;
}

/* Returns whether it is done. A live clone's vCPUs must be parked. */
static bool advance(struct survey *survey, const struct vm *vm, int64_t most_ns)
{
	const uint64_t blocks = count_blocks(&vm->ram), steps = survey->of_live_clone ? 2 * blocks : blocks;
	const int64_t started = now_ns();
	struct block block;

	survey->source_lives = is_awaited(survey);
	if (survey->probe.statistics >= 0)
		probe_refresh(&survey->probe);
	for (; survey->step < steps && now_ns() - started < most_ns; survey->step++) {
		read_block(&block, &vm->ram, survey->pagemap, survey->step % blocks);
		if (survey->of_live_clone)
			find_uses_in_live(survey, vm, &block, survey->step < blocks);
		else
			find_uses_in_file(&block);
		note_uses(survey, &block);
	}
	survey->time_taken += now_ns() - started;
	return survey->step == steps;
}

static void drop(struct monitor *monitor)
{
	struct survey *survey = monitor->process.survey;

	if (survey->timer.fd >= 0)
		loop_remove(&monitor->process.loop, &survey->timer);
	fd_close(&survey->socket);
	fd_close(&survey->pagemap);
	fd_close(&survey->probe.statistics);
	arena_free(survey->found.runs);
	arena_free(survey);
	monitor->process.survey = NULL;
}

/* Without a pagemap the report is empty, which still tells the source to stop asking so often. */
static void report(struct monitor *monitor, struct survey *survey)
{
	const int64_t rest_ns = REST_FACTOR * MAX(survey->time_taken, SLICE_NS);

	survey->found.learning =
		(struct learning){ monitor->working_set.learning.reports + 1, now_ns() + rest_ns, rest_ns };
	if (survey->found.runs) {
		working_set_send(&survey->found, survey->socket);
		working_set_adopt(monitor, &survey->found);
	}
}

/* Returns whether it is done. A template's clone runs on meanwhile. */
static bool take_slice(struct monitor *monitor, struct survey *survey, int64_t most_ns)
{
	bool is_done = true;

	if (survey->found.runs || begin(monitor, survey)) {
		if (survey->of_live_clone) {
			vcpus_hold(monitor, HOLD_SURVEYING);
			vcpus_await_parked(monitor);
			is_done = advance(survey, &monitor->vm, most_ns);
			vcpus_release(monitor, HOLD_SURVEYING);
		} else {
			pthread_mutex_unlock(&monitor->process.lock);
			advance(survey, &monitor->vm, INT64_MAX);
			pthread_mutex_lock(&monitor->process.lock);
		}
	}
	if (is_done)
		report(monitor, survey);
	return is_done;
}

/* A live VM's clone may soon be forked in turn, so it begins early if its job seems to be done. */
static bool is_due(struct survey *survey)
{
	const bool is_busy = load_was_high(&survey->load);

	return ++survey->looks >= MOST_LOOKS ||
	       (survey->of_live_clone && survey->looks >= LEAST_LOOKS && !is_busy);
}

static void take_turn(void *context, struct watch *timer)
{
	struct monitor *monitor = context;
	struct survey *survey = monitor->process.survey;
	const bool has_begun = survey->found.runs || is_due(survey);

	loop_remove(&monitor->process.loop, timer);
	if ((has_begun && take_slice(monitor, survey, SLICE_NS)) ||
	    loop_add_timer(&monitor->process.loop, timer, has_begun ? SLICE_NS / 2 : LOOK_EVERY_NS, take_turn,
	                   monitor) < 0)
		drop(monitor);
}

void survey_prepare(struct monitor *monitor, int socket, bool of_live_clone)
{
	struct survey *survey = socket < 0 ? NULL : arena_alloc(&monitor->process.heap, sizeof(*survey));

	if (survey)
		*survey = (struct survey){ of_live_clone, socket, .timer.fd = -1, .pagemap = -1,
			                   .probe.statistics = -1 };
	else
		fd_close(&socket);
	monitor->process.survey = survey;
}

void survey_schedule(struct monitor *monitor)
{
	struct survey *survey = monitor->process.survey;

	if (survey &&
	    loop_add_timer(&monitor->process.loop, &survey->timer, LOOK_EVERY_NS, take_turn, monitor) < 0)
		drop(monitor);
}

bool survey_needs_page_tables(const struct monitor *monitor)
{
	return monitor->process.survey && monitor->process.survey->of_live_clone;
}

/* Its own clones are not asked for a while either, or a line of them would each try and give up. */
void survey_skip_unless_first(struct monitor *monitor)
{
	struct learning *learning = &monitor->working_set.learning;

	if (!survey_needs_page_tables(monitor) || !learning->reports)
		return;
	learning->reports = MAX(learning->reports, WORKING_SET_FIRST_REPORTS);
	learning->next_report = now_ns() + learning->rest_ns;
	drop(monitor);
}

void survey_before_fork(struct monitor *monitor)
{
	survey_skip_unless_first(monitor);
	if (!survey_needs_page_tables(monitor))
		return;
	take_slice(monitor, monitor->process.survey, INT64_MAX);
	drop(monitor);
}

size_t survey_list_descriptors(const struct monitor *monitor, int fds[SURVEY_DESCRIPTORS])
{
	const struct survey *survey = monitor->process.survey;

	if (!survey)
		return 0;
	memcpy(fds,
	       (int[SURVEY_DESCRIPTORS]){ survey->socket, survey->pagemap, survey->probe.statistics,
	                                  monitor->member.keeper, monitor->vm.fd, monitor->vm.vcpus[0].fd },
	       SURVEY_DESCRIPTORS * sizeof(*fds));
	return SURVEY_DESCRIPTORS;
}

/* It keeps the lock, since a device's worker would find its descriptors closed. */
void survey_finish(struct monitor *monitor)
{
	struct survey *survey = monitor->process.survey;

	/* By now it serves only the source, which may have gone first. */
	if (!survey || !is_awaited(survey))
		return;
	if (survey->found.runs || begin(monitor, survey))
		advance(survey, &monitor->vm, INT64_MAX);
	report(monitor, survey);
}
