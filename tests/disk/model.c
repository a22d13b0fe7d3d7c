/*
 * Drives a store with no VM, and checks it against a model that has a tag for each sector.
 *
 *   model SCENARIO IMAGE SEED
 *
 * IMAGE is made anew. A failure aborts. Some scenarios print a figure for the test to judge.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "faults.h"
#include "model.h"

enum { UNFLUSHED_MAX = 4096 };

/* What a crash may leave: in each sector, the flushed tag or that of a later change. */
struct promise {
	uint32_t flushed[SECTORS];
	struct change later[UNFLUSHED_MAX];
	size_t count;
};

const char *path;
struct store store;
uint32_t model[SECTORS];
static uint32_t buffer[MOST * WORDS];
static struct promise *promise;
static bool disk_fills;

uint32_t below(uint32_t limit)
{
	return random() % limit;
}

uint32_t word_of(uint32_t tag, uint32_t sector, size_t word)
{
	return tag && word ? tag * 31 + sector * WORDS + word : tag;
}

static struct slice scatter(struct iovec parts[2], uint32_t count)
{
	size_t size = (size_t)count * SECTOR, cut = below(2) ? 1 + below(size - 1) : SECTOR;

	parts[0] = (struct iovec){ buffer, cut };
	parts[1] = (struct iovec){ (char *)buffer + cut, size - cut };
	return (struct slice){ parts, 0, size };
}

static void read_tags(uint32_t first, uint32_t count, uint32_t *tags)
{
	struct iovec parts[2];

	assert(store_read(&store, scatter(parts, count), (uint64_t)first * SECTOR) == 0);
	for (uint32_t i = 0; i < count; i++) {
		tags[i] = buffer[i * WORDS];
		for (size_t word = 0; word < WORDS; word += WORDS / 4 - 1)
			assert(buffer[i * WORDS + word] == word_of(tags[i], first + i, word));
	}
}

void check(uint32_t first, uint32_t count)
{
	uint32_t tags[MOST];

	for (uint32_t done = 0; done < count; done += MOST) {
		read_tags(first + done, MIN(count - done, MOST), tags);
		assert(!memcmp(tags, model + first + done, MIN(count - done, MOST) * sizeof(*tags)));
	}
}

struct change pick(uint32_t most)
{
	uint32_t first = below(2) ? below(HOT) : SECTORS - 1 - below(2 * HOT), count = 1 + below(most);

	return (struct change){ first, MIN(count, SECTORS - first), 1 + below(INT32_MAX) };
}

/* A discard leaves zeros only where holes can be punched. */
static int attempt(struct change change)
{
	static const enum erasure ways[] = { ERASE_ZERO, ERASE_ZERO_SPARSE, ERASE_DISCARD };
	uint64_t at = (uint64_t)change.first * SECTOR;
	struct iovec parts[2];

	if (!change.tag)
		return store_erase(&store, at, (uint64_t)change.count * SECTOR,
		                   ways[below(faults.no_fallocate ? 2 : 3)]);
	for (size_t i = 0; i < change.count * WORDS; i++)
		buffer[i] = word_of(change.tag, change.first + i / WORDS, i % WORDS);
	return store_write(&store, scatter(parts, change.count), at);
}

static bool is_private(const struct layer *layer)
{
	struct stat file;

	return fstat(layer->reader, &file) == 0 && !(file.st_mode & (S_IRWXG | S_IRWXO));
}

void apply(struct change change)
{
	if (promise) {
		assert(promise->count < UNFLUSHED_MAX);
		promise->later[promise->count++] = change;
	}
	while (attempt(change) < 0)
		assert(disk_fills && errno == ENOSPC);
	for (uint32_t i = 0; i < change.count; i++)
		model[change.first + i] = change.tag;
	assert(store.count <= STORE_MAX_LAYERS);
	assert(!store.count || is_private(store.layers[store.count - 1]));
}

static void flush(void)
{
	if (store_flush(&store) < 0) {
		assert(disk_fills && errno == ENOSPC);
	} else if (promise) {
		memcpy(promise->flushed, model, sizeof(model));
		promise->count = 0;
	}
}

void act(void)
{
	struct change change = pick(below(4) ? 24 : MOST);
	uint32_t kind = below(20);

	if (disk_fills && !faults.calls_until_full)
		faults.calls_until_full = 1 + below(200);
	if (kind < 3)
		change.tag = 0;
	if (kind < 12)
		apply(change);
	else if (kind < 19)
		check(change.first, change.count);
	else
		flush();
}

/* Returns true in the child. */
bool fork_store(void)
{
	uint64_t calls = faults.calls;
	uint32_t seed = random();
	struct fd_list keep = { 0 };
	pid_t child;

	store_freeze(&store);
	child = fork();
	assert(child >= 0 && faults.calls == calls);
	if (child)
		return false;
	store_disown(&store);
	assert(!store.kept);
	store_list_descriptors(&store, &keep);
	for (size_t i = 0; i < keep.count; i++)
		assert(keep.fds[i] < 0 || (fcntl(keep.fds[i], F_GETFL) & O_ACCMODE) == O_RDONLY);
	fd_list_close_others(&keep);
	srandom(seed);
	promise = NULL;
	faults.calls_until_crash = 0;
	return true;
}

static void await_children(void)
{
	for (int status; wait(&status) > 0;)
		assert(status == 0 || status == W_EXITCODE(EXIT_CRASHED, 0));
}

void leave(void)
{
	await_children();
	check(0, SECTORS);
	_exit(0);
}

void open_store(enum store_mode mode)
{
	struct error error;

	if (store_open(&store, path, mode, below(4) == 0, &error) < 0 || store_begin(&store, &error) < 0) {
		fprintf(stderr, "%s\n", error.text);
		abort();
	}
}

/* Most freezes have no child, as if it had ended at once. */
static void live(uint32_t steps, uint32_t steps_between_forks)
{
	bool is_clone = false;

	while (steps--) {
		act();
		if (below(steps_between_forks))
			continue;
		store_freeze(&store);
		if (below(100) == 0 && fork_store()) {
			is_clone = true;
			steps = MIN(steps / 2, 300);
		}
	}
	if (is_clone)
		leave();
}

/* This process plays the keeper. */
static void run_family(enum store_mode mode)
{
	struct error error;

	open_store(mode);
	if (fork() == 0) {
		live(3000, 1 + below(6));
		check(0, SECTORS);
		faults.calls_until_full = 0;
		assert(store_close(&store) == 0);
		if (mode == STORE_WRITE)
			memcpy(promise->flushed, model, sizeof(model));
		await_children();
		_exit(0);
	}
	store_keep(&store);
	await_children();
	assert(store_settle(&store, &error) == 1);
	if (mode == STORE_WRITE)
		memcpy(model, promise->flushed, sizeof(model));
	assert(!journal_is_left_over(&store.image));
	open_store(STORE_READ_ONLY);
	check(0, SECTORS);
}

static bool may_hold(uint32_t sector, uint32_t tag)
{
	bool allowed = tag == promise->flushed[sector];

	for (size_t i = 0; i < promise->count && !allowed; i++)
		allowed = promise->later[i].tag == tag &&
		          sector - promise->later[i].first < promise->later[i].count;
	return allowed;
}

/* The writer dies, and so do merges, until one gets through. */
static void crash_and_recover(void)
{
	int status;

	if (fork() == 0) {
		open_store(STORE_WRITE);
		faults.calls_until_crash = 1 + below(below(2) ? 100 : 4000);
		for (;;) {
			act();
			if (below(4) == 0)
				store_freeze(&store);
		}
	}
	await_children();
	for (uint32_t patience = 4, mode = below(3);; patience *= 3, mode = below(3)) {
		faults.calls_until_crash = 1 + below(patience);
		if (fork() == 0) {
			open_store(mode);
			_exit(0);
		}
		assert(wait(&status) > 0 && WIFEXITED(status));
		if (WEXITSTATUS(status) != EXIT_CRASHED)
			break;
	}
	faults.calls_until_crash = 0;
	open_store(STORE_READ_ONLY);
	for (uint32_t first = 0; first < SECTORS; first += MOST)
		read_tags(first, MIN(SECTORS - first, MOST), model + first);
	for (uint32_t sector = 0; sector < SECTORS; sector++)
		assert(may_hold(sector, model[sector]));
	store_close(&store);
	memcpy(promise->flushed, model, sizeof(model));
	promise->count = 0;
}

/* Prints the bytes written to the host for each byte of the guest's, and the most space that layers took. */
static void fork_often(enum store_mode mode)
{
	uint64_t written = 0, most = 0;

	open_store(mode);
	for (int round = 0; round < 10000; round++) {
		struct change change = pick(32);
		uint64_t space = 0;

		store_freeze(&store);
		apply(change);
		written += (uint64_t)change.count * SECTOR;
		for (size_t i = 0; i < store.count; i++)
			space += layer_weight(store.layers[i]);
		most = MAX(most, space);
		assert(store.layers[store.count - 1]->reader < 4 * STORE_MAX_LAYERS);
	}
	check(0, SECTORS);
	/* Only a journal's layers are ever synced, so only their compaction starts write-out. */
	assert((faults.write_outs > 0) == (mode == STORE_WRITE));
	printf("%" PRIu64 " %" PRIu64 "\n", faults.bytes_written / written, most);
}

/* Each generation writes on after its child has been made. */
static void go_deep(void)
{
	open_store(STORE_COW);
	for (int depth = 0; depth < 200; depth++) {
		apply(pick(depth % 10 ? 32 : MOST));
		if (fork_store())
			continue;
		apply(pick(MOST));
		break;
	}
	leave();
}

/* Leaves a journal in which the first sector has the tag 7. */
static void abandon_journal(void)
{
	open_store(STORE_WRITE);
	store_freeze(&store);
	apply((struct change){ 0, 1, 7 });
	flush();
}

static void make_image(void)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL, 0600);

	assert(fd >= 0 && ftruncate(fd, (off_t)SECTORS * SECTOR) == 0 && close(fd) == 0);
	assert(store_open(&store, path, STORE_WRITE, false, &(struct error){ 0 }) == 0);
	for (int i = 0; i < 20; i++)
		apply(pick(MOST));
	store_close(&store);
	faults.bytes_written = 0;
}

int main(int argc, char **argv)
{
	const char *scenario = argc == 4 ? argv[1] : "";
	enum store_mode mode = strstr(scenario, "cow") ? STORE_COW : STORE_WRITE;

	assert(argc == 4);
	path = argv[2];
	srandom(strtoul(argv[3], NULL, 10));
	make_image();
	disk_fills = strstr(scenario, "full");
	faults.no_fallocate = strstr(scenario, "plain");
	if (strstr(scenario, "often")) {
		fork_often(mode);
		return 0;
	}
	if (strstr(scenario, "rewind"))
		rewind_at_random(strstr(scenario, "part"));
	if (!strcmp(scenario, "crowded"))
		rewind_when_crowded();
	if (!strcmp(scenario, "loop"))
		rewind_in_a_loop();
	if (!strcmp(scenario, "deep"))
		go_deep();
	promise = mmap(NULL, sizeof(*promise), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert(promise != MAP_FAILED);
	memcpy(promise->flushed, model, sizeof(model));
	if (!strcmp(scenario, "abandon"))
		abandon_journal();
	else if (strstr(scenario, "crash"))
		for (int round = 0; round < 12; round++)
			crash_and_recover();
	else
		run_family(mode);
	return 0;
}
