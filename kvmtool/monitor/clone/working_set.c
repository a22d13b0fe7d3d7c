#include "monitor/clone/working_set.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/util.h"
#include "core/pre_fault.h"
#include "monitor/monitor.h"

enum { SHARES = 4 };

static void *host_address(const struct monitor *monitor, const struct page_run *run)
{
	return ram_at(&monitor->vm.ram, run->first * GUEST_PAGE, run->count * GUEST_PAGE);
}

/*
 * A page that is mapped ahead of time counts as touched. So that a live VM's set can shrink too, each clone
 * that is to report leaves out another share of it.
 */
static bool is_wanted(const struct monitor *monitor, const struct page_run *run)
{
	const struct survey *survey = monitor->process.survey;
	const uint64_t block = run->first * GUEST_PAGE / HUGE_PAGE_SIZE;

	return !survey || !survey->of_live_clone || (block + monitor->working_set.learning.reports) % SHARES;
}

void working_set_map(struct monitor *monitor)
{
	const struct page_run *runs = monitor->working_set.runs,
			      *end = runs ? runs + monitor->working_set.count : NULL;
	bool can_pre_fault = true;

	/* KVM would log every page that it mapped, with no vCPU to stop when its ring is full. */
	if (monitor->vm.dirty.has_rings)
		return;
	for (const struct page_run *run = runs; run < end; run++)
		if (run->written && is_wanted(monitor, run))
			madvise(host_address(monitor, run), run->count * GUEST_PAGE, MADV_POPULATE_WRITE);
	for (const struct page_run *run = runs; run < end; run++) {
		if (!is_wanted(monitor, run))
			continue;
		can_pre_fault = can_pre_fault && vm_pre_fault(&monitor->vm, run->first * GUEST_PAGE,
		                                              run->count * GUEST_PAGE) == 0;
		if (!can_pre_fault && !run->written)
			madvise(host_address(monitor, run), run->count * GUEST_PAGE, MADV_POPULATE_READ);
	}
}

int working_set_touch(struct monitor *monitor, struct error *error)
{
	const struct working_set *set = &monitor->working_set;
	struct address_range *ranges =
		arena_alloc(&monitor->process.heap, (set->count + 1) * sizeof(*ranges));
	size_t count = 0;
	int result;

	for (uint32_t i = 0; ranges && i < set->count; i++)
		if (set->runs[i].count)
			ranges[count++] = (struct address_range){ set->runs[i].first * GUEST_PAGE,
				                                  set->runs[i].count * GUEST_PAGE };
	result = arch_touch_pages(&monitor->vm, ranges, count, error);
	arena_free(ranges);
	return result;
}

/* If the clone was killed, or dropped from a pool, the socket closes with no report. */
static void take_report(void *context, struct watch *watch)
{
	struct monitor *monitor = context;

	if (working_set_receive(monitor, watch->fd)) {
		template_note_report(monitor);
		pool_renew(monitor);
	}
	loop_remove(&monitor->process.loop, watch);
	monitor->process.inbox.is_open = false;
}

static bool wants_report(const struct monitor *monitor)
{
	const struct learning *learning = &monitor->working_set.learning;

	if (monitor_is_template(monitor))
		return monitor->process.template.status.reports_left;
	return monitor->uses_working_sets &&
	       (learning->reports < WORKING_SET_FIRST_REPORTS || now_ns() >= learning->next_report);
}

int working_set_request_report(struct monitor *monitor)
{
	struct report_inbox *inbox = &monitor->process.inbox;
	int pair[2];

	if (inbox->is_open || !wants_report(monitor) ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	loop_add(&monitor->process.loop, &inbox->watch, pair[0], take_report, monitor);
	inbox->is_open = true;
	return pair[1];
}

uint64_t working_set_written_pages(const struct working_set *set)
{
	uint64_t pages = 0;

	for (uint32_t i = 0; i < set->count; i++)
		pages += set->runs[i].written ? set->runs[i].count : 0;
	return pages;
}

bool working_set_adopt(struct monitor *monitor, const struct working_set *set)
{
	struct page_run *runs;

	for (uint32_t i = 0; i < set->count; i++)
		if (!host_address(monitor, &set->runs[i]))
			return false;
	if (working_set_written_pages(set) > WORKING_SET_MAX_WRITTEN_PAGES ||
	    !(runs = reallocarray(monitor->working_set.runs, set->count + 1, sizeof(*runs))))
		return false;
	memcpy(runs, set->runs, set->count * sizeof(*runs));
	monitor->working_set = (struct working_set){ runs, set->count, set->learning };
	return true;
}

void working_set_send(const struct working_set *set, int socket)
{
	struct iovec parts[] = { { (void *)&set->learning, sizeof(set->learning) },
		                 { set->runs, set->count * sizeof(*set->runs) } };

	PERSIST(sendmsg(socket, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) },
	                MSG_NOSIGNAL));
}

bool working_set_receive(struct monitor *monitor, int socket)
{
	struct working_set set = { .runs = calloc(WORKING_SET_MAX_RUNS, sizeof(*set.runs)) };
	struct iovec parts[] = { { &set.learning, sizeof(set.learning) },
		                 { set.runs, set.runs ? WORKING_SET_MAX_RUNS * sizeof(*set.runs) : 0 } };
	const ssize_t size = PERSIST(recvmsg(
		socket, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts) }, MSG_DONTWAIT));
	bool is_valid = set.runs && size >= (ssize_t)sizeof(set.learning);

	set.count = is_valid ? (size - sizeof(set.learning)) / sizeof(*set.runs) : 0;
	is_valid = is_valid && working_set_adopt(monitor, &set);
	free(set.runs);
	/* A live VM takes reports all its life, and each would leave a new part of the heap in memory. */
	malloc_trim(0);
	return is_valid;
}
