#include "devices/virtio/balloon.h"

#include <assert.h>
#include <linux/virtio_balloon.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "devices/virtio/plain.h"
#include "monitor/monitor.h"

#define BALLOON_PAGE (UINT64_C(1) << VIRTIO_BALLOON_PFN_SHIFT)

/* Queues are numbered without gaps, so reports come on the third if the driver gives no statistics. */
enum { INFLATE_QUEUE, DEFLATE_QUEUE, STATISTICS_QUEUE, QUEUES = 4 };
enum { PATIENCE_SECONDS = 5, MAX_PAGES_AT_ONCE = 256, MAX_STATISTICS = 64 };

struct balloon_state {
	uint64_t statistics[BALLOON_STATISTICS];
	bool heard;
	bool holding; /* the guest's buffer of statistics, which it refills when it gets it back */
	uint16_t held;
};

struct balloon {
	struct virtio virtio;
	struct virtio_balloon_config config;
	struct balloon_state state, checkpoint;

	struct watch timeout; /* in the loop while there are askers */
	size_t asker_count;
	struct {
		statistics_answer *answer;
		void *asker;
	} askers[SERVER_MAX_CONNECTIONS];
};

/* The guest does not mind what the pages hold afterwards: zeroes, or a template's bytes. */
static void discard(void *start, size_t size)
{
	size_t lead = -(uintptr_t)start % BALLOON_PAGE;

	if (start && size > lead)
		madvise((char *)start + lead, (size - lead) / BALLOON_PAGE * BALLOON_PAGE, MADV_DONTNEED);
}

static uint32_t inflate(struct vm *vm, struct virtio *device, struct chain *chain)
{
	uint32_t pages[MAX_PAGES_AT_ONCE];
	size_t count = buffers_take(&chain->readable, pages, sizeof(pages)) / sizeof(*pages);

	(void)device;
	for (size_t i = 0; i < count;) {
		uint64_t first = pages[i], end = first + 1;

		for (i++; i < count && (pages[i] == end || pages[i] == first - 1); i++) {
			first = MIN(first, pages[i]);
			end = MAX(end, pages[i] + UINT64_C(1));
		}
		discard(ram_to_write(&vm->ram, first * BALLOON_PAGE, (end - first) * BALLOON_PAGE),
		        (end - first) * BALLOON_PAGE);
	}
	return 0;
}

static uint32_t deflate(struct vm *vm, struct virtio *device, struct chain *chain)
{
	(void)vm, (void)device, (void)chain;
	return 0;
}

static uint32_t take_report(struct vm *vm, struct virtio *device, struct chain *chain)
{
	(void)vm, (void)device;
	for (size_t i = 0; i < chain->writable.count; i++)
		discard(chain->writable.parts[i].iov_base, chain->writable.parts[i].iov_len);
	return 0;
}

static void answer_askers(struct vm *vm, struct balloon *balloon)
{
	if (!balloon->asker_count)
		return;
	loop_remove(&vm->loop, &balloon->timeout);
	for (size_t i = 0; i < balloon->asker_count; i++)
		balloon->askers[i].answer(vm, balloon->askers[i].asker, balloon->state.statistics);
	balloon->asker_count = 0;
}

static void take_statistics(struct vm *vm, struct balloon *balloon)
{
	struct virtio_balloon_stat one;
	struct chain chain;

	if (balloon->state.holding || !virtqueue_pop(vm, &balloon->virtio, STATISTICS_QUEUE, &chain))
		return;
	memset(balloon->state.statistics, 0xff, sizeof(balloon->state.statistics));
	buffers_limit(&chain.readable, MAX_STATISTICS * sizeof(one));
	while (buffers_take(&chain.readable, &one, sizeof(one)) == sizeof(one))
		if (one.tag < BALLOON_STATISTICS)
			balloon->state.statistics[one.tag] = one.val;
	balloon->state.heard = balloon->state.holding = true;
	balloon->state.held = chain.head;
	answer_askers(vm, balloon);
}

static void balloon_notify(struct vm *vm, struct virtio *device, unsigned int queue)
{
	if (queue == STATISTICS_QUEUE && virtio_has_feature(device, VIRTIO_BALLOON_F_STATS_VQ))
		take_statistics(vm, (struct balloon *)device);
	else
		virtqueue_serve(vm, device, queue,
		                queue == INFLATE_QUEUE   ? inflate
		                : queue == DEFLATE_QUEUE ? deflate
		                                         : take_report);
}

static void balloon_reset(struct vm *vm, struct virtio *device)
{
	struct balloon *balloon = (struct balloon *)device;

	answer_askers(vm, balloon);
	balloon->state.heard = balloon->state.holding = false;
	balloon->config.actual = 0;
}

static void balloon_inherit(struct virtio *device, struct fd_list *keep)
{
	(void)keep;
	((struct balloon *)device)->asker_count = 0;
}

static int balloon_checkpoint(struct virtio *device, struct error *error)
{
	struct balloon *balloon = (struct balloon *)device;

	(void)error;
	balloon->checkpoint = balloon->state;
	return 0;
}

/* The guest no longer knows that it was asked. */
static int balloon_rewind(struct vm *vm, struct virtio *device, struct error *error)
{
	struct balloon *balloon = (struct balloon *)device;

	(void)error;
	answer_askers(vm, balloon);
	balloon->state = balloon->checkpoint;
	return 0;
}

static void balloon_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)grants;
	virtio_load_sole(bus, &balloon_type, balloon_create, archive);
}

static void balloon_archive(struct virtio *device, struct archive *archive)
{
	struct balloon *balloon = (struct balloon *)device;

	static_assert(BALLOON_STATISTICS == 10, "the saved format has ten");
	archive_field(archive, balloon->config.num_pages);
	archive_field(archive, balloon->config.actual);
	archive_field(archive, balloon->state.statistics);
	archive_bool(archive, &balloon->state.heard);
	archive_bool(archive, &balloon->state.holding);
	archive_field(archive, balloon->state.held);
}

const struct virtio_type balloon_type = {
	.name = "balloon",
	.id = VIRTIO_ID_BALLOON,
	.queue_count = QUEUES,
	.notify = balloon_notify,
	.reset = balloon_reset,
	.quiesce = virtio_quiesce_nothing,
	.inherit = balloon_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_do_nothing,
	.checkpoint = balloon_checkpoint,
	.rewind = balloon_rewind,
	.save_plan = virtio_archive_nothing,
	.load_plan = balloon_load_plan,
	.archive = balloon_archive,
};

int balloon_create(struct virtio_bus *bus, struct error *error)
{
	struct balloon *balloon = virtio_create(bus, &balloon_type, sizeof(*balloon), error);

	if (!balloon)
		return -1;
	balloon->virtio.features = FEATURE(VIRTIO_BALLOON_F_STATS_VQ) | FEATURE(VIRTIO_BALLOON_F_REPORTING);
	balloon->virtio.config = &balloon->config;
	balloon->virtio.config_size = sizeof(balloon->config);
	balloon->virtio.writable_start = offsetof(struct virtio_balloon_config, actual);
	balloon->virtio.writable_end = balloon->virtio.writable_start + sizeof(balloon->config.actual);
	return 0;
}

static struct balloon *find_balloon(const struct vm *vm, struct error *error)
{
	struct virtio *device = virtio_find(&vm->virtio, &balloon_type, 0);

	if (!device)
		error_set(error, "'%s' has no balloon; start it with --balloon", vm->member.name);
	else if (vm_check_runnable(vm, error) == 0)
		return (struct balloon *)device;
	return NULL;
}

int balloon_move(struct vm *vm, int64_t mib, uint32_t *target, uint32_t *actual, struct error *error)
{
	const int64_t per_mib = MIB / BALLOON_PAGE, most = (int64_t)(ram_size(&vm->ram) / MIB);
	struct balloon *balloon = find_balloon(vm, error);

	if (!balloon)
		return -1;
	mib = balloon->config.num_pages / per_mib + MAX(-most, MIN(mib, most));
	*target = MAX(0, MIN(mib, most));
	*actual = balloon->config.actual / per_mib;
	balloon->config.num_pages = *target * per_mib;
	virtio_config_changed(vm, &balloon->virtio);
	return 0;
}

static void give_up_waiting(struct vm *vm, struct watch *watch)
{
	answer_askers(vm, container_of(watch, struct balloon, timeout));
}

int balloon_ask_statistics(struct vm *vm, statistics_answer *answer, void *asker, struct error *error)
{
	struct balloon *balloon = find_balloon(vm, error);

	if (!balloon)
		return -1;
	if (!balloon->state.heard)
		return fail(
			error,
			"the guest of '%s' has no balloon driver yet; let it boot, or load virtio_balloon",
			vm->member.name);
	if (vm->control.holds & HOLD_PAUSED) {
		answer(vm, asker, balloon->state.statistics);
		return 0;
	}
	if (!balloon->asker_count && loop_add_timer(&vm->loop, &balloon->timeout,
	                                            PATIENCE_SECONDS * NS_PER_SECOND, give_up_waiting) < 0)
		return fail_errno(error, "cannot time the guest's answer");
	balloon->askers[balloon->asker_count].answer = answer;
	balloon->askers[balloon->asker_count++].asker = asker;
	if (balloon->state.holding) {
		balloon->state.holding = false;
		virtqueue_push(vm, &balloon->virtio, STATISTICS_QUEUE, balloon->state.held, 0);
		virtqueue_publish(vm, &balloon->virtio, STATISTICS_QUEUE);
		take_statistics(vm, balloon);
	}
	return 0;
}
