/* Requests that open files and folders, and use what is in them. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/share/requests.h"
#include "devices/share/unlinked.h"

enum { OPEN_ACCESS = 03, OPEN_EXCLUSIVE = 0200, OPEN_TRUNCATE = 01000, OPEN_APPEND = 02000 };
enum { OPEN_DATA_SYNC = 010000, OPEN_SYNC = 04000000 };
enum { LOCK_GRANTED = 0, LOCK_TYPE_UNLOCKED = 2 };
enum { ENTRY_HEADER = 24, LISTING_SIZE = 32 << 10 };

/*
 * A guest that caches writes sends whole pages back through any fid that can also read, even one opened to
 * append. There, its offsets are the ones to trust.
 */
static int host_flags(uint32_t flags)
{
	int access = MIN(flags & OPEN_ACCESS, (uint32_t)O_RDWR);

	return access | (flags & OPEN_TRUNCATE ? O_TRUNC : 0) |
	       (flags & OPEN_APPEND && access == O_WRONLY ? O_APPEND : 0) |
	       (flags & OPEN_DATA_SYNC ? O_DSYNC : 0) | (flags & OPEN_SYNC ? O_SYNC : 0);
}

static int check_opening(const struct session *session, const struct node *node, bool writes)
{
	if (writes && session->read_only)
		return -EROFS;
	if (S_ISLNK(node->type))
		return -ELOOP;
	if (!S_ISDIR(node->type) && (!S_ISREG(node->type) || node->sealed))
		return -EACCES;
	if (S_ISDIR(node->type) && writes)
		return -EISDIR;
	return fid_check_room(session);
}

static int announce_open(struct session *session, struct exchange *exchange, const struct fid *fid)
{
	struct stat file = { 0 };

	fstat(fid->fd, &file);
	put_qid(exchange, tree_qid(&session->tree, fid->node->identity, &file));
	put32(exchange, 0);
	return 0;
}

int contents_open(struct session *session, struct fid *fid, int flags)
{
	bool writes = flags & (O_ACCMODE | O_TRUNC);
	int reached, fd = writes && !session->read_only ? unlinked_make_private(session, fid) : 0;
	struct stat file;

	reached = fd < 0 ? fd : fid_reach(session, fid, &file);
	if (reached < 0)
		return reached;
	fd = check_opening(session, fid->node, writes);
	if (fd == 0)
		fd = fd_reopen(reached, fid->node->sealed ? O_PATH : flags & ~O_SYNC);
	close(reached);
	if (fd < 0)
		return fd;
	if (writes)
		attributes_disarm(fd, &file);
	fid_set_open(session, fid, fd, flags & ~O_TRUNC);
	return 0;
}

static int open_node(struct session *session, struct exchange *exchange, struct fid *fid, int flags)
{
	int result = contents_open(session, fid, flags);

	return result < 0 ? result : announce_open(session, exchange, fid);
}

int serve_open(struct session *session, struct exchange *exchange, struct fid *fid)
{
	int flags = host_flags(take32(exchange)), result;

	if (exchange->problem)
		return -exchange->problem;
	result = fid->fd >= 0 ? -EBADF : fid_preserve(session, fid);
	return result < 0 ? result : open_node(session, exchange, fid, flags);
}

/* Returns the new file's descriptor, with `*node` standing for it even if its name has gone by now. */
static int create_in(struct session *session, struct node *parent, int folder, const char *name, int flags,
                     struct node **node)
{
	int fd = openat(folder, name, (flags & ~O_SYNC) | O_CREAT | O_EXCL | O_CLOEXEC, 0600), result;

	if (fd < 0)
		return -errno;
	result = tree_add(&session->tree, parent, name, fd, node);
	if (result == 0)
		return fd;
	close(fd);
	return result;
}

/* A clone may have made the file since the guest looked. */
static int open_existing(struct session *session, struct exchange *exchange, struct fid *fid, int folder,
                         const char *name, int flags)
{
	struct node *parent = fid->node, *node;
	struct stat file;
	int result = tree_find(&session->tree, parent, folder, name, &node, &file);

	if (result < 0)
		return result;
	fid->node = node;
	result = S_ISDIR(node->type) ? -EISDIR : open_node(session, exchange, fid, flags);
	if (result < 0)
		fid->node = parent;
	node_release(&session->tree, result < 0 ? node : parent);
	return result;
}

int serve_create(struct session *session, struct exchange *exchange, struct fid *fid)
{
	uint32_t asked, mode, group;
	char name[NAME_MAX + 1];
	struct node *node = NULL;
	int folder, fd;

	take_name(exchange, name);
	asked = take32(exchange);
	mode = take32(exchange);
	group = take32(exchange);
	if (exchange->problem)
		return -exchange->problem;
	folder = fid->fd >= 0 ? -EBADF : fid_preserve(session, fid);
	if (folder == 0)
		folder = tree_enter(&session->tree, fid->node);
	if (folder < 0)
		return folder;
	fd = fid_check_room(session);
	if (fd == 0)
		fd = create_in(session, fid->node, folder, name, host_flags(asked), &node);
	if (fd == -EEXIST && !(asked & OPEN_EXCLUSIVE))
		fd = open_existing(session, exchange, fid, folder, name, host_flags(asked));
	close(folder);
	if (fd < 0 || !node)
		return fd;
	attributes_set_first(session, fd, fid->user, group, mode);
	fid_move(session, fid, node);
	node_release(&session->tree, node);
	fid_set_open(session, fid, fd, host_flags(asked) & ~O_TRUNC);
	return announce_open(session, exchange, fid);
}

static int take_range(const struct session *session, struct exchange *exchange, const struct fid *fid,
                      off_t *offset, uint32_t *count)
{
	*offset = (off_t)take64(exchange);
	*count = take32(exchange);
	*count = MIN(*count, session->message_size - WIRE_DATA_HEADER);
	if (exchange->problem)
		return -exchange->problem;
	return fid->fd < 0 ? -EBADF : 0;
}

int serve_read(struct session *session, struct exchange *exchange, struct fid *fid)
{
	uint32_t limit;
	off_t offset;
	ssize_t count = take_range(session, exchange, fid, &offset, &limit);

	if (count < 0)
		return (int)count;
	put_data_header(exchange, limit);
	count = TEMP_FAILURE_RETRY(
		preadv(fid->fd, exchange->reply->parts, (int)exchange->reply->count, offset));
	exchange->length += MAX(count, 0);
	return result_of(count);
}

/* The host's file is not opened with O_SYNC, since then the write itself would wait for the disk. */
int serve_write(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct buffers *data = exchange->request;
	uint32_t size;
	off_t offset;
	ssize_t count = take_range(session, exchange, fid, &offset, &size);

	if (count < 0)
		return (int)count;
	if (data->size < size)
		return -EPROTO;
	count = unlinked_make_private(session, fid);
	if (count < 0)
		return (int)count;
	buffers_limit(data, size);
	if (!session->is_repeat)
		session->written =
			TEMP_FAILURE_RETRY(pwritev(fid->fd, data->parts, (int)data->count, offset));
	if (session->written < 0)
		return -errno;
	put32(exchange, session->written);
	return fid->flags & O_SYNC ? session->sync(session, fid->fd, (fid->flags & O_SYNC) == O_DSYNC) : 0;
}

/* A folder cannot be read at an offset in one call, so each VM needs a description of its own. */
static int own_listing(const struct session *session, struct fid *fid)
{
	int fd;

	if (fid->forks == session->forks)
		return 0;
	fd = fd_reopen(fid->fd, O_RDONLY);
	if (fd < 0)
		return fd;
	close(fid->fd);
	fid->fd = fd;
	fid->forks = session->forks;
	return 0;
}

static bool put_entry(const struct session *session, struct exchange *exchange, const struct node *folder,
                      const struct dirent64 *entry)
{
	const struct identity identity = { folder->identity.device, entry->d_ino };

	if (exchange->reply->size < ENTRY_HEADER + strlen(entry->d_name))
		return false;
	put_qid(exchange,
	        tree_qid(&session->tree, identity, &(struct stat){ .st_mode = DTTOIF(entry->d_type) }));
	put64(exchange, entry->d_off);
	put8(exchange, entry->d_type);
	put_text(exchange, entry->d_name);
	return true;
}

/*
 * Our entries are up to a sixth longer than the host's. Reading no more than will fit spares a seek back,
 * after which some file systems skip entries if others have been removed.
 */
int serve_readdir(struct session *session, struct exchange *exchange, struct fid *fid)
{
	_Alignas(struct dirent64) char listing[LISTING_SIZE];
	uint32_t limit;
	off_t offset;
	ssize_t size = take_range(session, exchange, fid, &offset, &limit);

	if (size < 0 || !S_ISDIR(fid->node->type))
		return size < 0 ? (int)size : -ENOTDIR;
	put_data_header(exchange, limit);
	if (fid->node->sealed)
		return 0;
	size = own_listing(session, fid);
	if (size < 0)
		return (int)size;
	if (lseek(fid->fd, offset, SEEK_SET) < 0)
		return -errno;
	limit = MAX(exchange->reply->size / 7 * 6, sizeof(struct dirent64));
	size = getdents64(fid->fd, listing, MIN(limit, sizeof(listing)));
	for (ssize_t at = 0; at < size;) {
		const struct dirent64 *entry = (const void *)(listing + at);

		if (!put_entry(session, exchange, fid->node, entry))
			return at ? 0 : -EINVAL;
		at += entry->d_reclen;
	}
	return result_of(size);
}

int serve_fsync(struct session *session, struct exchange *exchange, struct fid *fid)
{
	bool data_only = take32(exchange);

	if (exchange->problem || fid->fd < 0)
		return exchange->problem ? -exchange->problem : -EBADF;
	if (session->read_only)
		return 0;
	return session->sync(session, fid->fd, data_only);
}

/*
 * The guest's kernel has settled a lock among its own programs before it asks. None is taken on the host:
 * after a fork two guests would believe that they held it, and either could release it for both.
 */
int serve_lock(struct session *session, struct exchange *exchange, struct fid *fid)
{
	(void)session;
	put8(exchange, LOCK_GRANTED);
	return fid->fd < 0 ? -EBADF : 0;
}

int serve_getlock(struct session *session, struct exchange *exchange, struct fid *fid)
{
	(void)session;
	(void)take8(exchange);
	put8(exchange, LOCK_TYPE_UNLOCKED);
	put64(exchange, take64(exchange));
	put64(exchange, take64(exchange));
	put32(exchange, take32(exchange));
	put_text(exchange, "");
	return fid->fd < 0 ? -EBADF : 0;
}
