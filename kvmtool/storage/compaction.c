#include "storage/compaction.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "base/util.h"

/* A source begins sooner than its clones would, so that they do not all repeat its work. */
enum { SOURCE_THRESHOLD = 8, CLONE_THRESHOLD = 12, LONGEST_RUN = 14 };

/* What a write pays: this many times its own size, and a fixed amount. */
enum { PACE = 3, LEAST_STEP = 256 << 10 };

struct layer *store_new_layer(struct store *store)
{
	if (store->journal.folder >= 0)
		return journal_add_layer(&store->journal, store->image.size);
	return layer_create_unnamed(store->scratch, store->image.size);
}

static void drop(struct store *store, struct compaction *job)
{
	int code = errno;

	if (store->journal.folder >= 0)
		journal_remove_layer(&store->journal, job->merged);
	layer_free(job->merged);
	job->merged = NULL;
	errno = code;
}

bool compaction_abandon(struct store *store)
{
	if (!store->compaction.merged)
		return false;
	drop(store, &store->compaction);
	return true;
}

static int install(struct store *store, struct compaction *job)
{
	struct layer **run = store->layers + job->first;

	if (store->journal.folder >= 0 &&
	    journal_replace(&store->journal, &store->image, job->merged, run, job->count) < 0)
		return -1;
	for (size_t i = 0; i < job->count; i++)
		layer_free(run[i]);
	memmove(run + 1, run + job->count, (store->count - job->first - job->count) * sizeof(struct layer *));
	run[0] = job->merged;
	store->count -= job->count - 1;
	if (store->compaction.first > job->first)
		store->compaction.first -= job->count - 1;
	if (store->kept > job->first)
		store->kept -= job->count - 1;
	job->merged = NULL;
	return 0;
}

static int work(struct store *store, struct compaction *job, uint64_t budget)
{
	struct stack run = { { -1, -1 }, store->layers + job->first, job->count, store->image.size, 0 };

	if (stack_copy(&run, &(struct copy_target){ .layer = job->merged }, &job->at, budget) == 0 &&
	    (job->at < run.size || install(store, job) == 0))
		return 0;
	drop(store, job);
	return -1;
}

void compaction_advance(struct store *store, uint64_t size)
{
	if (store->compaction.merged)
		work(store, &store->compaction, LEAST_STEP + PACE * size);
	/* Otherwise the last step would wait for the whole layer to reach the host's disk. */
	if (store->compaction.merged && store->journal.folder >= 0)
		sync_file_range(store->compaction.merged->writer, 0, 0, SYNC_FILE_RANGE_WRITE);
}

/* For when forks have outrun the writes. The guest waits for this, so it is the least that will do. */
static int merge_lightest_pair(struct store *store)
{
	const struct compaction *busy = &store->compaction;
	struct compaction job = { .count = 2 };
	uint64_t least = UINT64_MAX;

	for (size_t i = 0; i + 1 < store->count; i++) {
		uint64_t weight = layer_weight(store->layers[i]) + layer_weight(store->layers[i + 1]);

		if (weight <= least && i + 1 != store->kept &&
		    (!busy->merged || i + 1 < busy->first || i >= busy->first + busy->count)) {
			least = weight;
			job.first = i;
		}
	}
	job.merged = store_new_layer(store);
	return job.merged ? work(store, &job, UINT64_MAX) : -1;
}

/*
 * Takes the newest layers, down to one that outweighs them by far. So a sector is seldom copied again. It
 * stays on the side of the checkpoint that has more of them.
 */
static void begin(struct store *store)
{
	bool below = store->kept > store->count - store->kept;
	size_t floor = below ? 0 : store->kept, end = below ? store->kept : store->count, first = end - 2;
	uint64_t weight = layer_weight(store->layers[first]) + layer_weight(store->layers[first + 1]);

	while (first > floor && end - first < LONGEST_RUN &&
	       layer_weight(store->layers[first - 1]) <= 2 * weight)
		weight += layer_weight(store->layers[--first]);
	store->compaction = (struct compaction){ store_new_layer(store), first, end - first, 0 };
}

int compaction_prepare(struct store *store)
{
	if (store->count == STORE_MAX_LAYERS && merge_lightest_pair(store) < 0)
		return -1;
	if (!store->compaction.merged &&
	    store->count >= (store->has_forked ? SOURCE_THRESHOLD : CLONE_THRESHOLD))
		begin(store);
	return 0;
}

bool compaction_may_end(const struct store *store)
{
	return store->compaction.merged || (!store->thawed && store->count >= SOURCE_THRESHOLD);
}
