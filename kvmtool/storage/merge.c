#include "storage/merge.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folder.h"
#include "base/util.h"
#include "storage/fingerprint.h"
#include "storage/stack.h"

/*
 * The stamp has the first name while the image is untouched, and the second from then on. A user gives the
 * third.
 */
#define STAMP "base"
#define STAMP_WHILE_MERGING "merging"
#define STAMP_FORCED "force"
#define STAMP_DRAFT STAMP UNCOMMITTED_SUFFIX
#define LAYERS "[0-9]*" LAYER_SUFFIX

struct stamp {
	char magic[8];
	uint64_t version, disk_size;
	uint64_t state, identity;
};

static int describe(const struct image *image, struct stamp *stamp)
{
	struct stat status;

	*stamp = (struct stamp){
		{ 'L', 'K', 'V', 'M', 'B', 'A', 'S', 'E' }, 1, image->size, 0, image->identity
	};
	if (fstat(image->writer.fd, &status) < 0)
		return -1;
	stamp->state = status.st_mtim.tv_sec * (uint64_t)NS_PER_SECOND + status.st_mtim.tv_nsec;
	return S_ISBLK(status.st_mode) ? fingerprint_start(image, &stamp->state) : 0;
}

static int open_draft(int folder)
{
	return openat(folder, STAMP_DRAFT, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
}

void merge_reserve_stamp(int folder)
{
	int fd = open_draft(folder);

	if (fd >= 0)
		io_write(fd, &(struct stamp){ 0 }, sizeof(struct stamp), 0);
	fd_close(&fd);
}

int merge_stamp(int folder, const struct image *image, pthread_mutex_t *lock)
{
	int fd = open_draft(folder);
	struct stamp stamp;
	bool failed = fd < 0 || io_sync(fsync, image->writer.fd, lock) < 0 || describe(image, &stamp) < 0 ||
	              io_write(fd, &stamp, sizeof(stamp), 0) < 0 || io_sync(fsync, fd, lock) < 0 ||
	              renameat(folder, STAMP_DRAFT, folder, STAMP) < 0 || io_sync(fsync, folder, lock) < 0;

	fd_close(&fd);
	return failed ? -1 : 0;
}

static bool may_exist(int folder, const char *name)
{
	return faccessat(folder, name, F_OK, 0) == 0 || errno != ENOENT;
}

/* Returns NULL if there is none. */
static const char *find_stamp(int folder)
{
	static const char *const names[] = { STAMP_FORCED, STAMP_WHILE_MERGING, STAMP };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (may_exist(folder, names[i]))
			return names[i];
	return NULL;
}

bool merge_is_due(int folder)
{
	return find_stamp(folder);
}

static int open_inside(int folder, const char *name)
{
	return openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

/* Fails with EBADMSG for a stamp of another size or version, and with ESTALE if the image has changed. */
static int check_stamp(int folder, const struct image *image, const char *name)
{
	int fd = open_inside(folder, name);
	struct stamp found = { 0 }, now;
	bool failed = fd < 0 || pread(fd, &found, sizeof(found), 0) < 0 || describe(image, &now) < 0;

	fd_close(&fd);
	if (failed)
		return -1;
	if (memcmp(&found, &now, offsetof(struct stamp, state)) != 0)
		errno = EBADMSG;
	else if ((!strcmp(name, STAMP) && found.state != now.state) ||
	         (!strcmp(name, STAMP_WHILE_MERGING) && found.identity != now.identity))
		errno = ESTALE;
	else
		return 0;
	return -1;
}

static int load_layer(int folder, char *name, void *context)
{
	struct stack *stack = context;
	struct layer **layers = reallocarray(stack->layers, stack->count + 1, sizeof(struct layer *));

	if (!layers)
		return -1;
	stack->layers = layers;
	layers[stack->count] = layer_load(open_inside(folder, name), stack->size, MAP_COMMITTED);
	if (!layers[stack->count])
		return -1;
	stack->count++;
	return 0;
}

static int apply(int folder, const struct image *image, const char *stamp)
{
	struct stack stack = { .image = { -1, -1 }, .size = image->size };
	uint64_t at = 0;
	bool failed =
		check_stamp(folder, image, stamp) < 0 ||
		folder_scan(folder, LAYERS, load_layer, &stack) < 0 ||
		renameat(folder, stamp, folder, STAMP_WHILE_MERGING) < 0 || fsync(folder) < 0 ||
		stack_copy(&stack, &(struct copy_target){ .fd = image->writer.fd }, &at, UINT64_MAX) < 0 ||
		fdatasync(image->writer.fd) < 0 || unlinkat(folder, STAMP_WHILE_MERGING, 0) < 0 ||
		fsync(folder) < 0;

	while (stack.count)
		layer_free(stack.layers[--stack.count]);
	free(stack.layers);
	return failed ? -1 : 0;
}

static int remove_file(int folder, char *name, void *context)
{
	(void)context;
	return unlinkat(folder, name, 0);
}

static int clear(int folder)
{
	return folder_scan(folder, LAYERS, remove_file, NULL) < 0
	               ? -1
	               : folder_scan(folder, "*" UNCOMMITTED_SUFFIX, remove_file, NULL);
}

int merge_folder(int folder, const char *path, const struct image *image, struct error *error)
{
	const char *stamp = find_stamp(folder);

	if ((!stamp || apply(folder, image, stamp) == 0) && clear(folder) == 0)
		return 0;
	if (errno == ESTALE)
		return fail(
			error,
			"the image has changed; to merge its earlier writes anyway, rename %s to " STAMP_FORCED
			" in %s; to drop them, delete that folder",
			stamp, path);
	if (errno == EBADMSG)
		return fail(error,
		            "the writes in %s are damaged, or are for another version of lkvm or an image of "
		            "another size; delete that folder to drop them",
		            path);
	return fail_errno(error, "cannot merge the writes kept in %s", path);
}
