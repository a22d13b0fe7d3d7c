#include "monitor/clone/live_pool.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/util.h"
#include "monitor/clone/update.h"
#include "monitor/monitor.h"

#define NS_PER_MS 1000000
#define LOOK_EVERY_NS (NS_PER_SECOND / 4)
#define LONGEST_RETRY_NS (8 * NS_PER_SECOND)

#define LEAST_UPDATE (256 * KIB) /* between forks, less is left to gather */
#define MOST_UPDATE (16 * MIB)   /* more would be a long pause */

/* The follower has a second copy of each written page. Past this share of RAM, a new follower frees those. */
#define LEAST_WRITTEN_LIMIT (32 * MIB)
enum { WRITTEN_SHARE = 8 };

enum { MOST_UPDATES_UNTAKEN = 8, MOST_BUSY_LOOKS = 3 };

static void record_status(const struct monitor *monitor)
{
	const struct live_pool *pool = &monitor->process.live_pool;

	record_set_template(
		monitor->member.record,
		&(struct template_status){ .pool_size = pool->size, .pool_ready = pool->status.ready });
}

static void log_once(struct monitor *monitor, const char *what, const struct error *error)
{
	struct error *logged = &monitor->process.live_pool.logged;

	if (strcmp(logged->text, error->text) != 0)
		console_notice(monitor, "%s: %s", what, error->text);
	*logged = *error;
}

/* A guest that keeps outrunning its followers is left alone for longer each time. */
static void retry_later(struct live_pool *pool)
{
	pool->retry_ns = pool->has_served ? LOOK_EVERY_NS : MIN(2 * pool->retry_ns, LONGEST_RETRY_NS);
	pool->next_look = now_ns() + pool->retry_ns;
}

static void free_log(struct live_pool *pool)
{
	arena_free(pool->pending.pages);
	arena_free(pool->pending.bits);
	arena_free(pool->written);
	*pool = (struct live_pool){ .size = pool->size,
		                    .next_look = pool->next_look,
		                    .retry_ns = pool->retry_ns,
		                    .logged = pool->logged };
}

/* The follower serves the orders that it has been sent before it sees the end. */
void live_pool_suspend(struct monitor *monitor)
{
	struct live_pool *pool = &monitor->process.live_pool;

	if (!pool->has_follower)
		return;
	loop_remove(&monitor->process.loop, &pool->follower);
	update_buffer_free(&pool->buffer);
	dirty_watch_end(&monitor->vm);
	retry_later(pool);
	free_log(pool);
	record_status(monitor);
}

static void hear_follower(void *context, struct watch *watch)
{
	struct monitor *monitor = context;
	struct follower_status *status = &monitor->process.live_pool.status;
	const uint32_t was_ready = status->ready;

	if (status->working_set_follows) {
		status->working_set_follows = false;
		working_set_receive(monitor, watch->fd);
	} else if (PERSIST(recv(watch->fd, status, sizeof(*status), 0)) != sizeof(*status)) {
		live_pool_suspend(monitor);
	} else {
		terminate_text(status->failure.text);
		if (*status->failure.text)
			log_once(monitor, "Refilling the pool failed", &status->failure);
		if (status->ready != was_ready)
			record_status(monitor);
	}
}

static int prepare_log(struct monitor *monitor, struct live_pool *pool, struct error *error)
{
	const size_t bitmap = bitmap_bytes(ram_size(&monitor->vm.ram) / host_page());
	struct arena *heap = &monitor->process.heap;

	if (!(pool->pending.pages = arena_alloc(heap, MOST_UPDATE / host_page() * sizeof(uint32_t))) ||
	    !(pool->pending.bits = arena_alloc(heap, bitmap)) || !(pool->written = arena_alloc(heap, bitmap)))
		return fail_errno(error, "cannot keep track of written pages");
	return dirty_watch_begin(&monitor->vm, error);
}

/* The guest stays stopped from the fork until the logging has begun. Returns 1 in a running clone. */
static int make_follower(struct monitor *monitor, struct error *error)
{
	struct live_pool *pool = &monitor->process.live_pool;
	const uint32_t size = pool->size;
	int pair[2], result;
	int64_t pause_ns;
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fail_errno(error, "cannot make a socket to the pool");
	vcpus_hold(monitor, HOLD_FOLLOWING);
	pid = fork_frozen(monitor, pair[1], &pause_ns, error);
	if (pid == 0) {
		follower_serve(monitor, pair[1], size);
		return 1;
	}
	result = pid < 0 ? -1 : prepare_log(monitor, pool, error);
	vcpus_release(monitor, HOLD_FOLLOWING);
	close(pair[1]);
	if (result < 0) {
		close(pair[0]);
		return -1;
	}
	fcntl(pair[0], F_SETFL, O_NONBLOCK);
	loop_add(&monitor->process.loop, &pool->follower, pair[0], hear_follower, monitor);
	pool->has_follower = true;
	update_buffer_make(&pool->buffer);
	return 0;
}

/* Adds to `pending` what KVM and the devices have logged. Returns false if the follower cannot be given that.
 */
static bool gather(struct monitor *monitor, struct live_pool *pool)
{
	const uint64_t size = ram_size(&monitor->vm.ram), page_size = host_page(),
		       words = howmany(size / page_size, 64);
	const uint64_t *dirty = dirty_watch_take(&monitor->vm, &(struct error){ 0 });

	for (uint64_t word = 0; dirty && word < words; word++) {
		for (uint64_t bits = dirty[word]; bits; bits &= bits - 1) {
			const uint32_t page = word * 64 + __builtin_ctzll(bits);

			if (pool->pending.count * page_size == MOST_UPDATE)
				return false;
			page_set_add(&pool->pending, page);
			pool->written_count += !bit_is_set(pool->written, page);
			bit_set(pool->written, page);
		}
	}
	return dirty && pool->written_count * page_size <= MAX(size / WRITTEN_SHARE, LEAST_WRITTEN_LIMIT);
}

/* After a failure the pages are still pending, so the follower is none the worse. */
static int send_update(struct monitor *monitor, struct live_pool *pool, const struct child *order,
                       struct error *error)
{
	struct update update;
	/* An update with no order gets a new file, so that the buffer is free when a fork comes. */
	int result = update_make(&update, monitor, order ? &pool->buffer : &(struct update_buffer){ 0 },
	                         &pool->pending, order, error);

	if (result == 0 && update_send(pool->follower.fd, &update, order) < 0)
		result = fail_errno(error, "cannot reach the pool");
	update_close(&update);
	if (result < 0)
		return -1;
	page_set_clear(&pool->pending);
	pool->updates++;
	return 0;
}

bool live_pool_take_order(struct monitor *monitor, const struct child *child)
{
	struct live_pool *pool = &monitor->process.live_pool;
	struct error error;

	if (!pool->has_follower || !fork_order_is_plain(&child->order) ||
	    pool->updates - pool->status.updates >= MOST_UPDATES_UNTAKEN)
		return false;
	if (!gather(monitor, pool)) {
		live_pool_suspend(monitor);
		return false;
	}
	if (send_update(monitor, pool, child, &error) < 0) {
		log_once(monitor, "A fork could not use the pool", &error);
		return false;
	}
	pool->has_served = true;
	return true;
}

/* The guest runs on. A page that it writes while this copies it is logged again. */
static void keep_up(struct monitor *monitor, struct live_pool *pool)
{
	if (!gather(monitor, pool)) {
		live_pool_suspend(monitor);
		return;
	}
	if (pool->pending.count * host_page() >= LEAST_UPDATE && pool->updates == pool->status.updates)
		send_update(monitor, pool, NULL, &(struct error){ 0 });
}

/* A fork slows the work that the guest is doing, and would spoil a survey. So a follower waits a little. */
static bool is_good_moment(struct monitor *monitor, struct live_pool *pool)
{
	const bool is_busy = load_was_high(&pool->load) && ++pool->busy_looks <= MOST_BUSY_LOOKS;

	return !is_busy && !survey_needs_page_tables(monitor) && !monitor->process.saving.migration;
}

void live_pool_set_size(struct monitor *monitor, uint32_t size)
{
	if (size == monitor->process.live_pool.size)
		return;
	live_pool_suspend(monitor);
	monitor->process.live_pool = (struct live_pool){ .size = size,
		                                         .next_look = now_ns() + LOOK_EVERY_NS,
		                                         .retry_ns = LOOK_EVERY_NS };
	load_was_high(&monitor->process.live_pool.load);
	record_status(monitor);
}

int live_pool_timeout_ms(const struct monitor *monitor)
{
	const struct live_pool *pool = &monitor->process.live_pool;

	if (!pool->size || monitor->process.ending.at)
		return -1;
	return (int)MAX(howmany(pool->next_look - now_ns(), NS_PER_MS), 0);
}

void live_pool_serve(struct monitor *monitor)
{
	struct live_pool *pool = &monitor->process.live_pool;
	struct error error;

	if (live_pool_timeout_ms(monitor) != 0)
		return;
	pool->next_look = now_ns() + LOOK_EVERY_NS;
	if (pool->has_follower) {
		keep_up(monitor, pool);
	} else if (is_good_moment(monitor, pool) && make_follower(monitor, &error) < 0) {
		log_once(monitor, "Making the pool failed", &error);
		retry_later(pool);
		free_log(pool);
	}
}
