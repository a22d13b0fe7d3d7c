#include "monitor/clone/pool.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "monitor/clone/standby.h"
#include "monitor/clone/update.h"
#include "monitor/monitor.h"

#define NS_PER_MS 1000000

/* A clone has its own copy of each page that it is sent, so one that has had this much is replaced. */
#define MOST_UPDATED (16 * MIB)

/*
 * The handle on a clone in the pool. The clone sends one struct error, which is empty if it is
 * ready, and exits if the socket closes before it has been taken.
 */
struct pooled_clone {
	struct watch watch;
	TAILQ_ENTRY(pooled_clone) link;
	bool ready;
	bool stale;       /* it serves only until it has been replaced */
	uint64_t updated; /* the bytes that it has been sent */
};

void pool_attach(struct monitor *monitor, uint32_t size)
{
	monitor->process.pool.size = size;
	TAILQ_INIT(&monitor->process.pool.clones);
}

static void uncount(struct monitor *monitor, const struct pooled_clone *clone)
{
	if (!clone->ready)
		monitor->process.pool.building--;
	else if (!clone->stale)
		monitor->process.pool.ready--;
}

static void drop(struct monitor *monitor, struct pooled_clone *clone)
{
	uncount(monitor, clone);
	loop_remove(&monitor->process.loop, &clone->watch);
	TAILQ_REMOVE(&monitor->process.pool.clones, clone, link);
	arena_free(clone);
}

static struct pooled_clone *oldest_ready(const struct monitor *monitor, bool stale)
{
	struct pooled_clone *clone;

	TAILQ_FOREACH (clone, &monitor->process.pool.clones, link)
		if (clone->ready && clone->stale == stale)
			break;
	return clone;
}

static void make_stale(struct monitor *monitor, struct pooled_clone *clone)
{
	uncount(monitor, clone);
	clone->stale = true;
}

void pool_renew(struct monitor *monitor)
{
	for (struct pooled_clone *clone = TAILQ_FIRST(&monitor->process.pool.clones), *next; clone;
	     clone = next) {
		next = TAILQ_NEXT(clone, link);
		if (clone->ready)
			make_stale(monitor, clone);
		else
			drop(monitor, clone);
	}
}

static void note_failure(struct monitor *monitor, const struct error *error)
{
	monitor->process.pool.failed = true;
	monitor->process.pool.error = *error;
	/* A follower has no log, and tells its source. */
	if (monitor_is_template(monitor))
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
		monitor->process.pool.building--;
		monitor->process.pool.built++;
		monitor->process.pool.ready++;
		if ((clone = oldest_ready(monitor, true)))
			drop(monitor, clone);
		return;
	}
	if (!clone->ready)
		note_failure(monitor, &error);
	drop(monitor, clone);
}

void pool_hand_over(struct monitor *monitor, const struct update *update, struct child *child)
{
	struct pooled_clone *clone;

	monitor->process.pool.failed = false;
	monitor->process.pool.last_taken = now_ns();
	while (child->first <= child->order.count &&
	       ((clone = oldest_ready(monitor, false)) || (clone = oldest_ready(monitor, true)))) {
		if (update_send(clone->watch.fd, update, child) == 0)
			child->first++;
		drop(monitor, clone);
	}
}

/* A clone that misses an update is of no use. */
void pool_update(struct monitor *monitor, const struct update *update)
{
	for (struct pooled_clone *clone = TAILQ_FIRST(&monitor->process.pool.clones), *next; clone;
	     clone = next) {
		next = TAILQ_NEXT(clone, link);
		clone->updated += update->page_count * host_page();
		if (update_send(clone->watch.fd, update, NULL) < 0)
			drop(monitor, clone);
		else if (clone->ready && clone->updated > MOST_UPDATED)
			make_stale(monitor, clone);
	}
}

static void add_clone(struct monitor *monitor)
{
	struct pooled_clone *clone = arena_alloc(&monitor->process.heap, sizeof(*clone));
	int pair[2] = { -1, -1 }, working_set_report = working_set_request_report(monitor);
	struct error error;
	pid_t pid = -1;

	if (clone && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) == 0)
		pid = fork();
	if (pid == 0) {
		standby_wait(monitor, pair[1], working_set_report);
		return;
	}
	if (pid < 0) {
		error_set_errno(&error, "cannot fork a clone for the pool");
		note_failure(monitor, &error);
		fd_close(&pair[0]);
		arena_free(clone);
	} else {
		fcntl(pair[0], F_SETFL, O_NONBLOCK);
		loop_add(&monitor->process.loop, &clone->watch, pair[0], hear_clone, monitor);
		TAILQ_INSERT_TAIL(&monitor->process.pool.clones, clone, link);
		monitor->process.pool.building++;
	}
	fd_close(&pair[1]);
	fd_close(&working_set_report);
}

int pool_timeout_ms(const struct monitor *monitor)
{
	const struct pool *pool = &monitor->process.pool;

	if (pool->ready + pool->building >= pool->size || pool->failed ||
	    pool->building >= monitor->host_cpus || monitor->process.ending.at ||
	    (fork_queue_is_busy(monitor) && pool->ready))
		return -1;
	if (2 * pool->ready < pool->size)
		return 0;
	return (int)MAX(POOL_REST_MS - (now_ns() - pool->last_taken) / NS_PER_MS, 0);
}

/* One clone a turn, so that a request never waits for more than one fork. */
void pool_refill(struct monitor *monitor)
{
	if (pool_timeout_ms(monitor) == 0)
		add_clone(monitor);
}
