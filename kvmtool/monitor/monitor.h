/*
 * One VM's process. What it holds is of three kinds: guest state and the family's settings, which a child of
 * fork(2) keeps as they are, and struct process, which a child starts afresh as a whole.
 *
 * One lock covers it all. A vCPU's thread drops it only to run the guest or to park, the event loop only to
 * wait, and a device's worker only to wait for the host's disk. Once monitor_begin_process() has run, every
 * function that takes a `struct monitor` is called with it held.
 */
#pragma once

#include <signal.h>

#include "base/arena.h"
#include "devices/machine.h"
#include "monitor/clone/checkpoint.h"
#include "monitor/clone/fork.h"
#include "monitor/clone/live_pool.h"
#include "monitor/clone/pool.h"
#include "monitor/clone/survey.h"
#include "monitor/clone/template.h"
#include "monitor/console.h"
#include "monitor/control/server.h"
#include "monitor/member.h"
#include "monitor/saved/requests.h"
#include "monitor/vcpu_threads.h"

/*
 * A child closes the descriptors in here, frees `heap` and zeroes the rest, with no help from the parts. So
 * what a part allocates must come from `heap`, and a zeroed part must be an idle one.
 */
struct process {
	struct arena heap;
	pthread_mutex_t lock;
	struct vcpu_threads threads;
	struct loop loop;
	struct watch signals;
	struct console console;
	struct server server;
	struct fork_queue forks;
	struct template template;
	struct pool pool;
	struct live_pool live_pool;
	struct report_inbox inbox;
	struct survey *survey; /* NULL unless the VM owes its source one */
	struct checkpoint checkpoint;
	struct rewind_queue rewinds;
	struct saving saving;
	struct timing timing;
	struct ending ending;
};

struct monitor {
	/*
	 * Guest state. vm_disown() and machine_inherit() let go of the host resources in the first two. What
	 * changes while the VM runs must also be listed in clone/update.c, for a live pool.
	 */
	struct vm vm;
	struct machine machine;
	struct guest_fork fork_requests[VCPU_MAX];

	/* The same in the whole family */
	unsigned int host_cpus;
	bool forbids_guest_forks, uses_working_sets;
	bool ends_silently; /* its console is one command's output */
	enum diag_level verbosity;

	/* A child has its source's `member` until it joins the family, and its source's working set. */
	struct member member;
	struct working_set working_set;

	struct process process;
};

/* Takes a new lock, and makes the event loop. */
int monitor_begin_process(struct monitor *monitor, struct error *error);

/*
 * In a child, just after fork(2). Closes every descriptor but `keep` and those of the family and the devices:
 * using one would reach the source, and holding one would keep it alive.
 */
void monitor_leave_source(struct monitor *monitor, const int *keep, size_t count);

/* Stops the guest for good. The first call decides the status. */
void monitor_end(struct monitor *monitor, int status, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Signal 0 stands for an orderly stop. */
void monitor_end_by_signal(struct monitor *monitor, int signal);

/* The signals that a VM's process takes in its event loop. They must be blocked from the start. */
void monitor_signals(sigset_t *set);

/* For a VM that has ended. A write that a device loses now changes the ending. */
void monitor_finish_devices(struct monitor *monitor);

/* Serves the VM, and in each clone that clone, until it has ended; then exits. */
noreturn void monitor_serve(struct monitor *monitor);
