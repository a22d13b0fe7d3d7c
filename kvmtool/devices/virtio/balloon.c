#include "devices/virtio/balloon.h"

#include <assert.h>
#include <linux/virtio_balloon.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "devices/machine.h"
#include "devices/virtio/plain.h"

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
	} askers[BALLOON_MAX_ASKERS];
};

/* The guest does not mind what the pages hold afterwards: zeroes, or a template's bytes. */
static void discard(void *start, size_t size)
{
	const size_t page = host_page(), lead = -(uintptr_t)start % page;

	if (start && size > lead)
		madvise((char *)start + lead, (size - lead) / page * page, MADV_DONTNEED);
}

static uint32_t inflate(struct machine *machine, struct virtio *device, struct chain *chain)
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
		discard(ram_to_write(&machine->vm->ram, first * BALLOON_PAGE, (end - first) * BALLOON_PAGE),
		        (end - first) * BALLOON_PAGE);
	}
	return 0;
}

static uint32_t deflate(struct machine *machine, struct virtio *device, struct chain *chain)
{
	(void)machine, (void)device, (void)chain;
	return 0;
}

static uint32_t take_report(struct machine *machine, struct virtio *device, struct chain *chain)
{
	(void)machine, (void)device;
	for (size_t i = 0; i < chain->writable.count; i++)
		discard(chain->writable.parts[i].iov_base, chain->writable.parts[i].iov_len);
	return 0;
}

static void answer_askers(struct machine *machine, struct balloon *balloon)
{
	if (!balloon->asker_count)
		return;
	loop_remove(machine->loop, &balloon->timeout);
	for (size_t i = 0; i < balloon->asker_count; i++)
		balloon->askers[i].answer(machine, balloon->askers[i].asker, balloon->state.statistics);
	balloon->asker_count = 0;
}

static void take_statistics(struct machine *machine, struct balloon *balloon)
{
	struct virtio_balloon_stat one;
	struct chain chain;

	if (balloon->state.holding || !virtqueue_pop(machine, &balloon->virtio, STATISTICS_QUEUE, &chain))
		return;
	memset(balloon->state.statistics, 0xff, sizeof(balloon->state.statistics));
	buffers_limit(&chain.readable, MAX_STATISTICS * sizeof(one));
	while (buffers_take(&chain.readable, &one, sizeof(one)) == sizeof(one))
		if (one.tag < BALLOON_STATISTICS)
			balloon->state.statistics[one.tag] = one.val;
	balloon->state.heard = balloon->state.holding = true;
	balloon->state.held = chain.head;
	answer_askers(machine, balloon);
}

static void balloon_notify(struct machine *machine, struct virtio *device, unsigned int queue)
{
	if (queue == STATISTICS_QUEUE && virtio_has_feature(device, VIRTIO_BALLOON_F_STATS_VQ))
		take_statistics(machine, (struct balloon *)device);
	else
		virtqueue_serve(machine, device, queue,
		                queue == INFLATE_QUEUE   ? inflate
		                : queue == DEFLATE_QUEUE ? deflate
		                                         : take_report);
}

static void balloon_reset(struct machine *machine, struct virtio *device)
{
	struct balloon *balloon = (struct balloon *)device;

	answer_askers(machine, balloon);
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
static int balloon_rewind(struct machine *machine, struct virtio *device, struct error *error)
{
	struct balloon *balloon = (struct balloon *)device;

	(void)error;
	answer_askers(machine, balloon);
	balloon->state = balloon->checkpoint;
	return 0;
}

static void balloon_load_plan(struct virtio_bus *bus, const struct grants *grants, struct archive *archive)
{
	(void)grants;
	virtio_load_sole(bus, &balloon_type, balloon_create, archive);
}

static_assert(BALLOON_STATISTICS == 10, "the saved format has ten");

static const struct field balloon_state_fields[] = {
	SAVED(balloon_state, statistics, 1),
	SAVED(balloon_state, heard, 1),
	SAVED(balloon_state, holding, 1),
	SAVED(balloon_state, held, 1),
	NOT_SAVED(),
};

/* The rest of `config` belongs to features that are not offered. */
static const struct field balloon_fields[] = {
	SAVED_AS(balloon, virtio, 1, virtio_fields),
	SAVED(balloon, config.num_pages, 1),
	SAVED(balloon, config.actual, 1),
	SAVED_AS(balloon, state, 1, balloon_state_fields),
	NOT_SAVED(checkpoint, timeout, asker_count, askers),
};

static int balloon_create_if_wanted(struct virtio_bus *bus, const struct device_options *options,
                                    struct error *error)
{
	return device_option(options, "balloon")->on ? balloon_create(bus, error) : 0;
}

const struct virtio_type balloon_type = {
	.name = "balloon",
	.id = VIRTIO_ID_BALLOON,
	.queue_count = QUEUES,
	.flags = { { FLAG_SWITCH,
	             .flag = { 0, "balloon", NULL,
	                       .help = "add a balloon, which also returns free pages to the host" } } },
	.fields = balloon_fields,
	.create = balloon_create_if_wanted,
	.list_needs = virtio_need_nothing,
	.notify = balloon_notify,
	.reset = balloon_reset,
	.quiesce = virtio_quiesce_nothing,
	.inherit = balloon_inherit,
	.attach = virtio_attach_nothing,
	.finish = virtio_quiesce_nothing,
	.checkpoint = balloon_checkpoint,
	.rewind = balloon_rewind,
	.drop_state = virtio_drop_nothing,
	.hand_over = virtio_hand_over_fields,
	.save_plan = virtio_archive_nothing,
	.load_plan = balloon_load_plan,
	.refuse_unused_grants = virtio_refuse_nothing,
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

struct balloon *balloon_find(const struct machine *machine)
{
	return (struct balloon *)virtio_find(&machine->virtio, &balloon_type, 0);
}

void balloon_move(struct machine *machine, struct balloon *balloon, int64_t mib, uint32_t *target,
                  uint32_t *actual)
{
	const int64_t per_mib = MIB / BALLOON_PAGE, most = (int64_t)(ram_size(&machine->vm->ram) / MIB);

	mib = balloon->config.num_pages / per_mib + MAX(-most, MIN(mib, most));
	*target = MAX(0, MIN(mib, most));
	*actual = balloon->config.actual / per_mib;
	balloon->config.num_pages = *target * per_mib;
	virtio_config_changed(machine, &balloon->virtio);
}

static void give_up_waiting(void *context, struct watch *watch)
{
	struct machine *machine = context;

	answer_askers(machine, container_of(watch, struct balloon, timeout));
}

int balloon_ask_statistics(struct machine *machine, struct balloon *balloon, bool is_paused,
                           statistics_answer *answer, void *asker, struct error *error)
{
	if (!balloon->state.heard)
		return fail(
			error,
			"the guest of '%s' has no balloon driver yet; let it boot, or load virtio_balloon",
			machine->name);
	if (is_paused) {
		answer(machine, asker, balloon->state.statistics);
		return 0;
	}
	if (!balloon->asker_count &&
	    loop_add_timer(machine->loop, &balloon->timeout, PATIENCE_SECONDS * NS_PER_SECOND,
	                   give_up_waiting, machine) < 0)
		return fail_errno(error, "cannot time the guest's answer");
	balloon->askers[balloon->asker_count].answer = answer;
	balloon->askers[balloon->asker_count++].asker = asker;
	if (balloon->state.holding) {
		balloon->state.holding = false;
		virtqueue_push(machine, &balloon->virtio, STATISTICS_QUEUE, balloon->state.held, 0);
		virtqueue_publish(machine, &balloon->virtio, STATISTICS_QUEUE);
		take_statistics(machine, balloon);
	}
	return 0;
}
