#include "storage/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "storage/compaction.h"
#include "storage/scratch.h"

/* The processes of a family that has just ended may take a moment to let go. */
#define GRACE_NS NS_PER_SECOND

/* A rewound layer is used again, which is far cheaper than a new file, until it may have taken this space. */
#define MOST_WEAR (8 * MIB)

enum { RETRY_US = 10000 };

static int claim_for_writing(struct store *store, struct error *error)
{
	return image_lock_for_writing(&store->image, error) < 0 ? -1 : journal_recover(&store->image, error);
}

static int recover_for_reading(struct image *image, struct error *error)
{
	int result;

	if (image_open_writer(image, error) < 0)
		return fail(
			error,
			"the disk %s lacks writes from a VM that crashed, and cannot be written to: %s; use it "
			"once as a user who can",
			image->path, strerror(error->code));
	result = image_lock_for_writing(image, error) < 0 ? -1 : journal_recover(image, error);
	image_close_writer(image);
	return result;
}

static int claim_for_reading(struct store *store, struct error *error)
{
	if (image_lock_for_reading(&store->image, error) < 0)
		return -1;
	if (!journal_is_left_over(&store->image))
		return 0;
	image_unlock_reader(&store->image);
	if (recover_for_reading(&store->image, error) < 0)
		return -1;
	return image_lock_for_reading(&store->image, error);
}

static int claim(struct store *store, enum store_mode mode, struct error *error)
{
	int64_t deadline = now_ns() + GRACE_NS;

	while ((mode == STORE_WRITE ? claim_for_writing : claim_for_reading)(store, error) < 0) {
		if (error->code == EINPROGRESS)
			deadline = now_ns() + GRACE_NS;
		else if (error->code != EBUSY || now_ns() > deadline)
			return -1;
		usleep(RETRY_US);
	}
	return image_mark_in_use(&store->image, error);
}

int store_open(struct store *store, const char *path, enum store_mode mode, bool direct, struct error *error)
{
	*store = (struct store){ .journal.folder = -1, .thawed = mode == STORE_WRITE };
	if (image_open(&store->image, path, mode == STORE_WRITE, direct, error) < 0 ||
	    (mode != STORE_READ_ONLY && scratch_find(&store->scratch, error) < 0))
		return -1;
	return claim(store, mode, error);
}

int store_open_part(struct store *store, int fd, uint64_t start, uint64_t size, struct error *error)
{
	*store = (struct store){ .journal.folder = -1 };
	return image_open_part(&store->image, fd, start, size, error) < 0
	               ? -1
	               : scratch_find(&store->scratch, error);
}

int store_begin(struct store *store, struct error *error)
{
	return store->image.writer.fd < 0 ? 0 : journal_create(&store->journal, &store->image, error);
}

struct stack store_stack(struct store *store)
{
	return (struct stack){ store->image.reader, store->layers, store->count, store->image.size,
		               store->image.start };
}

int store_copy_changes(struct store *store, const struct copy_target *target)
{
	struct stack stack = store_stack(store);

	for (uint64_t at = 0, size; (size = changes_next(&store->changes, &at));) {
		stack.size = at + size;
		if (stack_copy(&stack, target, &at, UINT64_MAX) < 0)
			return -1;
	}
	return 0;
}

int store_read(struct store *store, struct slice to, uint64_t at)
{
	struct stack stack = store_stack(store);

	return stack_read(&stack, to, at);
}

static int thaw(struct store *store)
{
	if (store->thawed)
		return 0;
	if (compaction_prepare(store) < 0 || (!store->spare && !(store->spare = store_new_layer(store))))
		return -1;
	store->layers[store->count++] = store->spare;
	store->spare = NULL;
	store->thawed = true;
	return 0;
}

/* A failure comes again in the write, which reports it. */
void store_prepare_write(struct store *store)
{
	thaw(store);
}

static int write_once(struct store *store, struct slice from, uint64_t at)
{
	if (thaw(store) < 0)
		return -1;
	changes_add(&store->changes, at, from.size);
	if (!store->count)
		return io_write_slice(store->image.writer, from, at);
	return layer_write(store->layers[store->count - 1], from, at);
}

/* The guest's own write has the better claim to the last of the host's space. */
int store_write(struct store *store, struct slice from, uint64_t at)
{
	if (write_once(store, from, at) < 0)
		return compaction_abandon(store) ? write_once(store, from, at) : -1;
	compaction_advance(store, from.size);
	return 0;
}

int store_erase(struct store *store, uint64_t at, uint64_t size, enum erasure how)
{
	if (thaw(store) < 0)
		return -1;
	changes_add(&store->changes, at, size);
	if ((store->count ? layer_erase(store->layers[store->count - 1], at, size, how)
	                  : io_erase(store->image.writer.fd, at, size, how)) < 0)
		return how == ERASE_DISCARD && errno == EOPNOTSUPP ? 0 : -1;
	compaction_advance(store, 0);
	return 0;
}

/* Layers without a name would not outlive a crash, so there is nothing to do for them. */
int store_flush(struct store *store)
{
	if (store->journal.folder < 0)
		return 0;
	if (!store->count)
		return io_sync(fdatasync, store->image.writer.fd, store->journal.lock);
	for (size_t i = 0; i < store->count; i++)
		if (journal_commit(&store->journal, &store->image, store->layers[i]) < 0)
			return -1;
	return 0;
}

bool store_flush_may_wait(const struct store *store)
{
	return store->journal.folder >= 0;
}

bool store_write_may_wait(const struct store *store)
{
	return store->journal.folder >= 0 && compaction_may_end(store);
}

void store_set_lock(struct store *store, pthread_mutex_t *lock)
{
	store->journal.lock = lock;
}

void store_freeze(struct store *store)
{
	store->thawed = false;
	store->has_forked = true;
}

void store_checkpoint(struct store *store)
{
	store->thawed = false;
	store->kept = store->count;
}

void store_rewind(struct store *store)
{
	if (store->compaction.first >= store->kept)
		compaction_abandon(store);
	while (store->count > store->kept) {
		struct layer *layer = store->layers[--store->count];

		changes_add_layer(&store->changes, layer);
		if (store->thawed && layer->wear <= MOST_WEAR && layer_clear(layer) == 0)
			store->spare = layer;
		else
			layer_free(layer);
		store->thawed = false;
	}
}

void store_disown(struct store *store)
{
	store->image.writer = (struct backing){ -1, -1 };
	store->image.exclusive = store->journal.folder = -1;
	for (size_t i = 0; i < store->count; i++)
		store->layers[i]->writer = -1;
	free(store->compaction.merged);
	free(store->spare);
	store->compaction.merged = store->spare = NULL;
	store->kept = 0;
	store->has_forked = false;
}

void store_list_descriptors(const struct store *store, struct fd_list *list)
{
	const struct image *image = &store->image;
	const int fds[] = {
		image->reader.fd,     image->reader.direct, image->writer.fd,
		image->writer.direct, image->exclusive,     store->journal.folder,
	};

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fd_list_add(list, fds[i]);
	for (size_t i = 0; i < store->count; i++)
		fd_list_add(list, store->layers[i]->reader);
}

void store_drop_layers(struct store *store)
{
	store->thawed = false;
	while (store->count)
		layer_free(store->layers[--store->count]);
}

void store_hand_over(struct store *store, struct archive *archive)
{
	size_t count = store->count;

	archive_field(archive, count);
	archive_expect(archive, count <= STORE_MAX_LAYERS, "number of layers");
	for (size_t i = 0; i < count && !archive->failed; i++) {
		layer_hand_over(&store->layers[i], store->image.size, archive);
		store->count += archive->loading && store->layers[i];
	}
}

/* What went straight to the image needs no flush to be found there. The reader lets the merge begin. */
int store_close(struct store *store)
{
	int result;

	compaction_abandon(store);
	result = store->count ? store_flush(store) : 0;
	fd_close(&store->journal.folder);
	image_close_writer(&store->image);
	backing_close(&store->image.reader);
	return result;
}

void store_keep(struct store *store)
{
	backing_close(&store->image.reader);
}

int store_settle(struct store *store, struct error *error)
{
	int result;

	if (store->journal.folder < 0)
		return 1;
	if (image_is_in_use(&store->image))
		return 0;
	result = journal_finish(&store->journal, &store->image, error);
	/* A flush that outlasts its VM still holds the file open, and so would hold the lock. */
	image_unlock_writer(&store->image);
	image_close_writer(&store->image);
	return result < 0 ? -1 : 1;
}
