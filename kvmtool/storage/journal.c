#include "storage/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "storage/fingerprint.h"
#include "storage/merge.h"

#define POINTER "user.lkvm.journal"

/* A journal is made in the second place if it can be, and else in the third. */
enum place { POINTED_TO, BESIDE_IMAGE, IN_VAR_TMP, PLACES };

enum { PATH_ROOM = PATH_MAX + 32 };

/* The pointer finds the journal from a new name or a hard link. Its inode number disowns a copy. */
static bool follow_pointer(const struct image *image, char path[PATH_ROOM])
{
	char value[PATH_ROOM] = "", *rest;

	if (fgetxattr(image->reader.fd, POINTER, value, sizeof(value) - 1) < 0 ||
	    strtoumax(value, &rest, 10) != image->status.st_ino || *rest != ' ')
		return false;
	snprintf(path, PATH_ROOM, "%s", rest + 1);
	return true;
}

static void set_pointer(const struct image *image, const char *path)
{
	char value[PATH_ROOM];

	snprintf(value, sizeof(value), "%ju %s", (uintmax_t)image->status.st_ino, path);
	fsetxattr(image->writer.fd, POINTER, value, strlen(value), 0);
}

static bool name_place(const struct image *image, enum place place, char path[PATH_ROOM])
{
	const struct stat *status = &image->status;
	bool is_device = S_ISBLK(status->st_mode);

	if (place == POINTED_TO)
		return follow_pointer(image, path);
	if (place == BESIDE_IMAGE)
		snprintf(path, PATH_ROOM, "%s" JOURNAL_SUFFIX, image->path);
	else if (is_device)
		snprintf(path, PATH_ROOM, "/var/tmp/%016" PRIx64 JOURNAL_SUFFIX, fingerprint_identity(image));
	else
		snprintf(path, PATH_ROOM, "/var/tmp/%u-%u-%ju" JOURNAL_SUFFIX, major(status->st_dev),
		         minor(status->st_dev), (uintmax_t)status->st_ino);
	return place == IN_VAR_TMP || !is_device;
}

static int open_folder(const char *path)
{
	return open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static bool find(const struct image *image, enum place place, char path[PATH_ROOM], bool *due)
{
	struct stat status;
	int folder;

	if (!name_place(image, place, path) || lstat(path, &status) < 0 || !S_ISDIR(status.st_mode))
		return false;
	folder = open_folder(path);
	*due = folder < 0 || merge_is_due(folder);
	fd_close(&folder);
	return *due || place != POINTED_TO;
}

bool journal_is_left_over(const struct image *image)
{
	char path[PATH_ROOM];
	bool due;

	for (enum place place = 0; place < PLACES; place++)
		if (find(image, place, path, &due) && (due || access(image->path, W_OK) == 0))
			return true;
	return false;
}

/* Anyone can make a folder in /tmp, but not anyone may write to the image. */
static int check_folder(int folder, const char *path, const struct image *image, struct error *error)
{
	struct stat status;

	if (folder < 0 || fstat(folder, &status) < 0)
		return fail(error, "cannot open the disk's journal %s: %s; have its owner use the disk once",
		            path, strerror(errno));
	if (status.st_uid && status.st_uid != geteuid() && status.st_uid != image->status.st_uid)
		return fail(error,
		            "the disk's journal %s belongs to another user; have them use the disk once, or "
		            "delete it",
		            path);
	if (flock(folder, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
		return 0;
	error_set(error, "%s is in use by VMs whose image had this one's name; end them, or rename the image",
	          path);
	error->code = EBUSY;
	return -1;
}

static int take(struct journal *journal, const char *path, const struct image *image, struct error *error)
{
	*journal = (struct journal){ .folder = open_folder(path), .next_number = 1 };
	if (check_folder(journal->folder, path, image, error) == 0) {
		journal->path = strdup(path);
		if (journal->path)
			return 0;
		error_set_errno(error, "cannot open the disk's journal");
	}
	fd_close(&journal->folder);
	return -1;
}

int journal_finish(struct journal *journal, const struct image *image, struct error *error)
{
	int result = merge_folder(journal->folder, journal->path, image, error);

	if (result == 0) {
		fremovexattr(image->writer.fd, POINTER);
		rmdir(journal->path);
	}
	fd_close(&journal->folder);
	free(journal->path);
	journal->path = NULL;
	return result;
}

int journal_recover(const struct image *image, struct error *error)
{
	struct journal journal;
	char path[PATH_ROOM];
	bool due;

	for (enum place place = 0; place < PLACES; place++)
		if (find(image, place, path, &due) &&
		    (take(&journal, path, image, error) < 0 || journal_finish(&journal, image, error) < 0))
			return -1;
	return 0;
}

int journal_create(struct journal *journal, const struct image *image, struct error *error)
{
	char path[PATH_ROOM];

	for (enum place place = BESIDE_IMAGE; place < PLACES; place++) {
		if (!name_place(image, place, path) || (mkdir(path, 0700) < 0 && errno != EEXIST))
			continue;
		if (take(journal, path, image, error) < 0)
			return -1;
		merge_reserve_stamp(journal->folder);
		return 0;
	}
	return fail(error,
	            "cannot make a journal beside the disk %s or in /var/tmp: %s; allow that, or add ,cow",
	            image->path, strerror(errno));
}

struct layer_name {
	char text[32];
};

static struct layer_name name_of(uint64_t number, bool published)
{
	struct layer_name name;

	snprintf(name.text, sizeof(name.text), "%" PRIu64 "%s", number,
	         published ? LAYER_SUFFIX : UNCOMMITTED_SUFFIX);
	return name;
}

struct layer *journal_add_layer(struct journal *journal, uint64_t disk_size)
{
	struct layer_name name = name_of(journal->next_number, false);
	int writer = openat(journal->folder, name.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), code;
	struct layer *layer;

	if (writer < 0)
		return NULL;
	layer = layer_create(openat(journal->folder, name.text, O_RDONLY | O_CLOEXEC), writer, disk_size,
	                     true);
	if (layer) {
		layer->number = journal->next_number++;
		layer->unsynced = true;
		return layer;
	}
	code = errno;
	unlinkat(journal->folder, name.text, 0);
	errno = code;
	return NULL;
}

/* A folder that cannot be read cannot be synced by itself. */
static int sync_parent(const struct journal *journal)
{
	int parent = openat(journal->folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int result = parent < 0 ? io_sync(syncfs, journal->folder, journal->lock)
	                        : io_sync(fsync, parent, journal->lock);

	fd_close(&parent);
	return result;
}

static int publish(struct journal *journal, const struct image *image, struct layer *layer, uint64_t number)
{
	if (!journal->stamped) {
		set_pointer(image, journal->path);
		if (sync_parent(journal) < 0 || merge_stamp(journal->folder, image, journal->lock) < 0)
			return -1;
		journal->stamped = true;
	}
	if (renameat(journal->folder, name_of(layer->number, false).text, journal->folder,
	             name_of(number, true).text) < 0)
		return -1;
	layer->number = number;
	layer->published = true;
	journal->unsynced = true;
	return 0;
}

int journal_commit(struct journal *journal, const struct image *image, struct layer *layer)
{
	if (layer_commit(layer, journal->lock) < 0 ||
	    (!layer->published && publish(journal, image, layer, layer->number) < 0) ||
	    (journal->unsynced && io_sync(fsync, journal->folder, journal->lock) < 0))
		return -1;
	journal->unsynced = false;
	return 0;
}

void journal_remove_layer(const struct journal *journal, const struct layer *layer)
{
	unlinkat(journal->folder, name_of(layer->number, layer->published).text, 0);
}

/* Older layers that stay, or come back after a crash, do no harm: the merged one covers them. */
int journal_replace(struct journal *journal, const struct image *image, struct layer *merged,
                    struct layer *const *old, size_t count)
{
	if (layer_commit(merged, journal->lock) < 0 ||
	    publish(journal, image, merged, old[count - 1]->number) < 0)
		return -1;
	if (journal_commit(journal, image, merged) == 0)
		for (size_t i = 0; i < count; i++)
			if (i < count - 1 || !old[i]->published)
				journal_remove_layer(journal, old[i]);
	return 0;
}
