#include "monitor/clone/pool.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/child.h"
#include "monitor/monitor.h"

#define NS_PER_MS 1000000

/* A pool that is at least half full waits this long to refill, leaving the cores to the clones' jobs. */
enum { REFILL_DELAY_MS = 100 };

/*
 * The template's handle on a clone in its pool. The clone sends one struct error, which is empty if it is
 * ready, and exits if the socket closes before it has been taken.
 */
struct pooled_clone {
	struct watch watch;
	TAILQ_ENTRY(pooled_clone) link;
	bool ready;
	bool stale; /* its working set is an old one, and it serves only until it has been replaced */
};

void pool_attach(struct monitor *monitor)
{
	TAILQ_INIT(&monitor->process.template.pool.clones);
}

static void uncount(struct monitor *monitor, const struct pooled_clone *clone)
{
	if (!clone->ready)
		monitor->process.template.pool.building--;
	else if (!clone->stale)
		monitor->process.template.status.pool_ready--;
}

static void drop(struct monitor *monitor, struct pooled_clone *clone)
{
	uncount(monitor, clone);
	loop_remove(&monitor->process.loop, &clone->watch);
	TAILQ_REMOVE(&monitor->process.template.pool.clones, clone, link);
	arena_free(clone);
}

static struct pooled_clone *oldest_ready(const struct monitor *monitor, bool stale)
{
	struct pooled_clone *clone;

	TAILQ_FOREACH (clone, &monitor->process.template.pool.clones, link)
		if (clone->ready && clone->stale == stale)
			break;
	return clone;
}

void pool_renew(struct monitor *monitor)
{
	for (struct pooled_clone *clone = TAILQ_FIRST(&monitor->process.template.pool.clones), *next; clone;
	     clone = next) {
		next = TAILQ_NEXT(clone, link);
		if (!clone->ready) {
			drop(monitor, clone);
			continue;
		}
		uncount(monitor, clone);
		clone->stale = true;
	}
}

static void note_failure(struct monitor *monitor, const struct error *error)
{
	monitor->process.template.pool.failed = true;
	monitor->process.template.pool.error = *error;
	console_notice(monitor, "Refilling the pool failed: %s", error->text);
}

static void hear_clone(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct pooled_clone *clone = container_of(watch, struct pooled_clone, watch);
	struct error error;

	if (PERSIST(recv(watch->fd, &error, sizeof(error), MSG_DONTWAIT)) != sizeof(error))
		error_set(&error, CLONE_WAS_KILLED);
	terminate_text(error.text);
	if (!clone->ready && !*error.text) {
		clone->ready = true;
		monitor->process.template.pool.building--;
		monitor->process.template.pool.built++;
		monitor->process.template.status.pool_ready++;
		if ((clone = oldest_ready(monitor, true)))
			drop(monitor, clone);
		return;
	}
	if (!clone->ready)
		note_failure(monitor, &error);
	drop(monitor, clone);
}

/* The pipes travel in the order of struct child; those that a child lacks are at the end. */
static int send_order(int socket, const struct child *child)
{
	const int pipes[] = { child->reports, child->built, child->barrier };

	return fd_send(socket, child, sizeof(*child), pipes, child->barrier < 0 ? 1 : ARRAY_SIZE(pipes));
}

void pool_hand_over(struct monitor *monitor, struct child *child)
{
	struct pooled_clone *clone;

	monitor->process.template.pool.failed = false;
	monitor->process.template.pool.last_taken = now_ns();
	while (child->first <= child->order.count &&
	       ((clone = oldest_ready(monitor, false)) || (clone = oldest_ready(monitor, true)))) {
		if (send_order(clone->watch.fd, child) == 0)
			child->first++;
		drop(monitor, clone);
	}
}

/* A pooled clone's own side. */
struct standby {
	struct child child; /* filled in when the clone is asked for */
	int socket, working_set_report;
	bool is_taken;
};

/* No event loop takes signals yet, and one left blocked would end the clone just after it was taken. */
static ssize_t receive_order(struct standby *standby, struct fd_parcel *parcel)
{
	sigset_t blocked;
	ssize_t size;

	monitor_signals(&blocked);
	pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
	size = fd_receive(standby->socket, &standby->child, sizeof(standby->child), parcel, 0);
	pthread_sigmask(SIG_BLOCK, &blocked, NULL);
	return size;
}

static int await_order(struct monitor *monitor, void *context, struct error *error)
{
	struct child *child = context;
	struct standby *standby = container_of(child, struct standby, child);
	int64_t *phase_end = monitor->process.timing.phase_end;
	struct fd_parcel parcel;

	if (vcpus_prime(monitor, error) < 0)
		return -1;
	if (fd_send(standby->socket, &(struct error){ 0 }, sizeof(struct error), NULL, 0) < 0)
		_exit(EXIT_FATAL);
	if (receive_order(standby, &parcel) != sizeof(*child) || parcel.count != (child->barrier < 0 ? 1 : 3))
		_exit(0);
	standby->is_taken = true;
	child->reports = parcel.fds[0];
	child->built = parcel.fds[1];
	child->barrier = parcel.fds[2];
	child->working_set_report = standby->working_set_report;
	child->timing.pooled = true;
	if (child_begin(monitor, child, error) < 0 || vm_catch_up(&monitor->vm, error) < 0)
		return -1;
	phase_end[PHASE_CREATE_VM] = phase_end[PHASE_FORK];
	phase_end[PHASE_LOAD_STATE] = now_ns();
	return 0;
}

/* Returns as a running clone. */
static void wait_in_pool(struct monitor *monitor, int socket, int working_set_report)
{
	struct standby standby = { .socket = socket, .working_set_report = working_set_report };
	const struct state_source source = { ATTACH_CLONE,
		                             child_load,
		                             .wait = await_order,
		                             .join = child_join,
		                             .timing = &monitor->process.timing,
		                             .context = &standby.child };
	struct error error = { 0 };

	monitor_leave_source(monitor, (int[]){ socket, working_set_report }, 2);
	setpgid(0, 0);
	if (monitor_build(monitor, &source, &error) < 0) {
		if (standby.is_taken)
			child_give_up(monitor, standby.child.reports, standby.child.built, &error);
		fd_send(socket, &error, sizeof(error), NULL, 0);
		_exit(EXIT_FATAL);
	}
	child_finish(monitor, &standby.child);
	close(socket);
}

static void add_clone(struct monitor *monitor)
{
	struct pooled_clone *clone = arena_alloc(&monitor->process.heap, sizeof(*clone));
	int pair[2] = { -1, -1 }, working_set_report = template_request_report(monitor);
	struct error error;
	pid_t pid = -1;

	if (clone && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0)
		pid = fork();
	if (pid == 0) {
		wait_in_pool(monitor, pair[1], working_set_report);
		return;
	}
	if (pid < 0) {
		error_set_errno(&error, "cannot fork a clone for the pool");
		note_failure(monitor, &error);
		fd_close(&pair[0]);
		arena_free(clone);
	} else {
		loop_add(&monitor->process.loop, &clone->watch, pair[0], hear_clone, monitor);
		TAILQ_INSERT_TAIL(&monitor->process.template.pool.clones, clone, link);
		monitor->process.template.pool.building++;
	}
	fd_close(&pair[1]);
	fd_close(&working_set_report);
}

int pool_timeout_ms(const struct monitor *monitor)
{
	const struct template_status *status = &monitor->process.template.status;
	const struct pool *pool = &monitor->process.template.pool;

	if (!monitor_is_template(monitor) || status->pool_ready + pool->building >= status->pool_size ||
	    pool->failed || pool->building >= monitor->host_cpus || monitor->process.ending.at ||
	    (fork_queue_is_busy(monitor) && status->pool_ready))
		return -1;
	if (2 * status->pool_ready < status->pool_size)
		return 0;
	return (int)MAX(REFILL_DELAY_MS - (now_ns() - pool->last_taken) / NS_PER_MS, 0);
}

/* One clone a turn, so that a request never waits for more than one fork. */
void pool_refill(struct monitor *monitor)
{
	if (pool_timeout_ms(monitor) == 0)
		add_clone(monitor);
}
