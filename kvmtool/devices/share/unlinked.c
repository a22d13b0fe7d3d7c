#include "devices/share/unlinked.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "devices/share/requests.h"

static int copy_extents(int from, int to, off_t size)
{
	off_t at = 0, end;

	if (ioctl(to, FICLONE, from) == 0)
		return 0;
	while ((at = lseek(from, at, SEEK_DATA)) >= 0) {
		end = lseek(from, at, SEEK_HOLE);
		if (end < 0 || lseek(to, at, SEEK_SET) < 0)
			return -errno;
		while (at < end) {
			ssize_t count = sendfile(to, from, &at, end - at);

			if (count <= 0)
				return count < 0 ? -errno : -EIO;
		}
	}
	return errno == ENXIO ? result_of(ftruncate(to, size)) : -errno;
}

/* Its mode may forbid opening it again. Having no name, it shows the change to nobody else. */
static int open_to_read(int fd, const struct stat *file)
{
	int from;

	if (file->st_mode & S_IRUSR)
		return fd_reopen(fd, O_RDONLY);
	fchmod(fd, (file->st_mode & ACCESSPERMS) | S_IRUSR);
	from = fd_reopen(fd, O_RDONLY);
	fchmod(fd, file->st_mode & ACCESSPERMS);
	return from;
}

static int make_copy(const struct session *session, int fd, const struct stat *file)
{
	int from = open_to_read(fd, file), to, result;

	if (from < 0)
		return from;
	to = openat(session->tree.fd, ".", O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
	if (to < 0)
		to = memfd_create("lkvm-unlinked", MFD_CLOEXEC);
	result = to < 0 ? -errno : copy_extents(from, to, file->st_size);
	close(from);
	if (result < 0 && to >= 0)
		close(to);
	return result < 0 ? result : to;
}

static bool has_open(const struct fid *fid, const struct node *node, const struct stat *file)
{
	struct stat own;

	return fid->node->identity.inode == node->identity.inode && fstat(fid->fd, &own) == 0 &&
	       is_file((struct identity){ own.st_dev, own.st_ino }, file);
}

/* Everything is opened before anything is replaced. The nodes keep their identity, which the guest knows. */
static int move_fids(struct session *session, const struct node *node, const struct stat *file, int copy)
{
	struct move {
		struct fid *fid;
		int fd;
	} *moves = calloc(session->open_count, sizeof(*moves));
	size_t count = 0;
	int result = 0;

	if (!moves)
		return -ENOMEM;
	for (struct fid *fid = LIST_FIRST(&session->open_fids); fid && result >= 0;
	     fid = LIST_NEXT(fid, in_session))
		if (has_open(fid, node, file) && (result = fid_preserve(session, fid)) == 0 &&
		    (result = fd_reopen(copy, fid->flags)) >= 0)
			moves[count++] = (struct move){ fid, result };
	for (struct move *move = moves; move < moves + count; move++) {
		if (result >= 0) {
			dup3(move->fd, move->fid->fd, O_CLOEXEC);
			move->fid->forks = session->forks;
			if (move->fid->node->parent)
				tree_note_removal(&session->tree, move->fid->node->parent,
				                  move->fid->node->name);
		}
		close(move->fd);
	}
	free(moves);
	return result < 0 ? result : 0;
}

int unlinked_make_private(struct session *session, const struct fid *fid)
{
	const struct node *node = fid->node;
	const struct fid *open = LIST_FIRST(&node->open_fids);
	struct owner owner;
	struct stat file;
	int copy, result;

	if (!S_ISREG(node->type) || !open || open->forks == session->forks)
		return 0;
	if (fstat(open->fd, &file) < 0)
		return -errno;
	if (file.st_nlink)
		return 0;
	copy = make_copy(session, open->fd, &file);
	if (copy < 0)
		return copy;
	owner = owners_get(session, open->fd, &file);
	result = move_fids(session, node, &file, copy);
	attributes_set_first(session, copy, owner.user, owner.group, file.st_mode & ACCESSPERMS);
	futimens(copy, (struct timespec[]){ file.st_atim, file.st_mtim });
	close(copy);
	return result;
}
