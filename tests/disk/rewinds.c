/* The model's scenarios with checkpoints, rewinds, exports and the copying of changes. */
#include <assert.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/util.h"
#include "faults.h"
#include "model.h"
#include "storage/compaction.h"

/* The other end of a copy */
struct mirror {
	uint32_t tags[SECTORS];
	uint64_t reached;
};

static uint32_t at_checkpoint[SECTORS], at_export[SECTORS];
static struct layer *exported_layers[STORE_MAX_LAYERS];
static struct stack exported;
static struct mirror follower;

static int take(void *context, uint64_t at, const void *bytes, uint64_t size)
{
	struct mirror *mirror = context;
	const uint32_t *words = bytes;

	assert(at >= mirror->reached && size && (at | size) % SECTOR == 0 && (at + size) / SECTOR <= SECTORS);
	mirror->reached = at + size;
	for (uint64_t i = 0, first = at / SECTOR; i < size / SECTOR; i++) {
		mirror->tags[first + i] = words ? words[i * WORDS] : 0;
		assert(!words ||
		       words[i * WORDS + WORDS - 1] == word_of(words[i * WORDS], first + i, WORDS - 1));
	}
	return 0;
}

static void copy_all(const struct stack *stack, struct mirror *mirror, const uint32_t *expected)
{
	const struct copy_target target = { .take = take, .context = mirror, .blank = true };

	memset(mirror, 0, sizeof(*mirror));
	assert(stack_copy(stack, &target, &(uint64_t){ 0 }, UINT64_MAX) == 0);
	assert(!memcmp(mirror->tags, expected, sizeof(model)));
}

static void begin_to_follow(void)
{
	struct stack stack = store_stack(&store);

	copy_all(&stack, &follower, model);
	assert(changes_start(&store.changes, stack.size) == 0);
}

static void catch_up(void)
{
	follower.reached = 0;
	assert(store_copy_changes(&store, &(struct copy_target){ .take = take, .context = &follower }) == 0);
	assert(!memcmp(follower.tags, model, sizeof(model)));
	assert(changes_start(&store.changes, store.image.size) == 0);
	assert(changes_next(&store.changes, &(uint64_t){ 0 }) == 0);
}

/* An export knows only what the files say, and reads them long after it got them. */
static void export_anew(void)
{
	static struct mirror mirror;

	if (exported.size)
		copy_all(&exported, &mirror, at_export);
	while (exported.count)
		layer_free(exported_layers[--exported.count]);
	store_freeze(&store);
	exported = store_stack(&store);
	exported.layers = exported_layers;
	for (size_t i = 0; i < store.count; i++)
		assert((exported_layers[i] =
		                layer_load(dup(store.layers[i]->reader), exported.size, MAP_LIVE)));
	memcpy(at_export, model, sizeof(model));
}

static void set_checkpoint(void)
{
	uint64_t calls = faults.calls;

	store_checkpoint(&store);
	assert(faults.calls == calls);
	memcpy(at_checkpoint, model, sizeof(model));
}

static void go_back(void)
{
	uint64_t calls;

	store_rewind(&store);
	calls = faults.calls;
	store_rewind(&store);
	assert(faults.calls == calls);
	memcpy(model, at_checkpoint, sizeof(model));
}

/* Opens the store first, and fills the file later, as a migration does. */
static void open_part(void)
{
	const uint64_t start = 3 * MIB, size = (uint64_t)SECTORS * SECTOR;
	struct stack image = { { open(path, O_RDONLY), -1 }, .size = size };
	static char sector[SECTOR];
	int file;

	assert(unlink(path) == 0 && (file = open(path, O_RDWR | O_CREAT, 0600)) >= 0);
	assert(store_open_part(&store, file, start, size, &(struct error){ 0 }) == 0);
	assert(io_write(file, "before", 6, 0) == 0 && io_write(file, "after", 5, start + size) == 0);
	for (uint64_t at = 0; at < size; at += SECTOR)
		assert(io_read(image.image.fd, sector, SECTOR, at) == 0 &&
		       (is_zero(sector, SECTOR) || io_write(file, sector, SECTOR, start + at) == 0));
	close(file);
	close(image.image.fd);
}

/* The odds change now and then, so that layers pile up on either side of the checkpoint. */
void rewind_at_random(bool in_part)
{
	uint32_t freezes = 1, checkpoints = 1, rewinds = 1;

	if (in_part)
		open_part();
	else
		open_store(STORE_COW);
	set_checkpoint();
	begin_to_follow();
	for (int steps = 8000; steps > 0; steps--) {
		if (steps % 200 == 0) {
			freezes = 1 << below(3) * 3;
			checkpoints = 1 << below(4) * 3;
			rewinds = 2 << below(3) * 3;
		}
		act();
		if (below(freezes) == 0)
			store_freeze(&store);
		if (below(checkpoints) == 0)
			set_checkpoint();
		if (below(rewinds) == 0)
			go_back();
		if (below(40) == 0)
			catch_up();
		if (below(100) == 0)
			export_anew();
		if (below(500) == 0 && fork_store()) {
			exported = (struct stack){ 0 };
			set_checkpoint();
			steps = MIN(steps, 200);
		}
		assert(!store.count || store.layers[store.count - 1]->reader < 5 * STORE_MAX_LAYERS);
	}
	leave();
}

/* No compaction gets past its first step, so the layers reach their limit on both sides of the checkpoint. */
void rewind_when_crowded(void)
{
	open_store(STORE_COW);
	for (int round = 0; round < 8; round++) {
		for (int layer = 0; layer < 2 * STORE_MAX_LAYERS; layer++) {
			if (layer == 3)
				set_checkpoint();
			store_freeze(&store);
			apply(pick(1));
			compaction_abandon(&store);
			apply((struct change){ below(HOT), MOST / 2, 1 + below(INT32_MAX) });
		}
		assert(store.count == STORE_MAX_LAYERS);
		check(0, SECTORS);
		go_back();
		check(0, SECTORS);
	}
	leave();
}

/* Prints the calls that wrote, and the most space that the rewound layer took. */
void rewind_in_a_loop(void)
{
	uint64_t calls = faults.calls, most = 0;

	open_store(STORE_COW);
	set_checkpoint();
	for (int round = 0; round < 10000; round++) {
		struct change change = { below(SECTORS), 1, 1 + round };

		apply(change);
		assert(store.count == 1 && store.layers[0]->reader < STORE_MAX_LAYERS);
		most = MAX(most, layer_weight(store.layers[0]));
		store_rewind(&store);
		store_checkpoint(&store);
		model[change.first] = at_checkpoint[change.first];
		check(change.first, 1);
	}
	printf("%" PRIu64 " %" PRIu64 "\n", faults.calls - calls, most);
	fflush(stdout);
	leave();
}
