/* Requests about a file's owner, mode, size and times. */
#include <fcntl.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/share/requests.h"
#include "devices/share/unlinked.h"

enum { GET_BASIC = 0x7ff, UNKNOWN_FIELDS = 4, V9FS_TYPE = 0x01021997, BLOCK_SIZE_HINT = 128 << 10 };
enum { SET_MODE = 0x1, SET_USER = 0x2, SET_GROUP = 0x4, SET_SIZE = 0x8 };
enum { SET_ACCESSED = 0x10, SET_MODIFIED = 0x20, ACCESSED_IS_GIVEN = 0x80, MODIFIED_IS_GIVEN = 0x100 };

struct change {
	uint32_t fields, mode;
	struct owner owner;
	off_t size;
	struct timespec times[2];
};

/* On a folder the set-group-ID bit grants nothing. */
static int set_mode(int fd, const struct stat *file, mode_t mode)
{
	mode_t allowed = ACCESSPERMS | S_ISVTX | (S_ISDIR(file->st_mode) ? S_ISGID : 0);

	return S_ISLNK(file->st_mode) ? -EOPNOTSUPP : result_of(chmod(fd_path(fd).text, mode & allowed));
}

static int change_mode(struct session *session, int fd, const struct stat *file, mode_t mode)
{
	if (!(mode & S_IRUSR))
		owners_remember(session, fd, file);
	return set_mode(fd, file, mode);
}

/* Some file systems have no owners or modes. The file is made all the same. */
void attributes_set_first(struct session *session, int fd, uint32_t user, uint32_t group, mode_t mode)
{
	struct stat file;

	if (fstat(fd, &file) < 0)
		return;
	owners_forget(session, &file);
	owners_set(session, fd, &file, (struct owner){ user, group });
	change_mode(session, fd, &file, mode);
}

void attributes_disarm(int fd, const struct stat *file)
{
	if (file->st_mode & (S_ISUID | S_ISGID))
		set_mode(fd, file, file->st_mode);
}

static void put_time(struct exchange *exchange, struct timespec time)
{
	put64(exchange, time.tv_sec);
	put64(exchange, time.tv_nsec);
}

int serve_getattr(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct owner owner;
	struct stat file;
	int fd = fid_reach(session, fid, &file);

	if (fd < 0)
		return fd;
	owner = owners_get(session, fd, &file);
	close(fd);
	put64(exchange, GET_BASIC);
	put_qid(exchange, tree_qid(&session->tree, fid->node->identity, &file));
	put32(exchange, file.st_mode);
	put32(exchange, owner.user);
	put32(exchange, owner.group);
	put64(exchange, file.st_nlink);
	put64(exchange, file.st_rdev);
	put64(exchange, file.st_size);
	put64(exchange, BLOCK_SIZE_HINT);
	put64(exchange, file.st_blocks);
	put_time(exchange, file.st_atim);
	put_time(exchange, file.st_mtim);
	put_time(exchange, file.st_ctim);
	for (int i = 0; i < UNKNOWN_FIELDS; i++)
		put64(exchange, 0);
	return 0;
}

static struct timespec take_time(struct exchange *exchange, bool wanted, bool given)
{
	struct timespec time;

	time.tv_sec = (time_t)take64(exchange);
	time.tv_nsec = (long)take64(exchange);
	if (!wanted || !given)
		time.tv_nsec = wanted ? UTIME_NOW : UTIME_OMIT;
	return time;
}

static void take_change(struct exchange *exchange, struct change *change)
{
	uint32_t fields = take32(exchange);

	/* Truncation sets the time itself, and needs no ownership to do it. */
	if (fields & SET_SIZE && !(fields & MODIFIED_IS_GIVEN))
		fields &= ~SET_MODIFIED;
	change->fields = fields;
	change->mode = take32(exchange);
	change->owner.user = take32(exchange) | (fields & SET_USER ? 0 : OWNER_UNCHANGED);
	change->owner.group = take32(exchange) | (fields & SET_GROUP ? 0 : OWNER_UNCHANGED);
	change->size = (off_t)take64(exchange);
	change->times[0] = take_time(exchange, fields & SET_ACCESSED, fields & ACCESSED_IS_GIVEN);
	change->times[1] = take_time(exchange, fields & SET_MODIFIED, fields & MODIFIED_IS_GIVEN);
}

/* A file that is open for writing can be cut whatever its mode has become. */
static int set_size(const struct fid *fid, int fd, const struct stat *file, off_t size)
{
	int writable, result;

	if (!S_ISREG(file->st_mode))
		return S_ISDIR(file->st_mode) ? -EISDIR : -EINVAL;
	writable = fid->fd >= 0 && fid->flags & O_ACCMODE ? fid->fd : fd_reopen(fd, O_WRONLY);
	if (writable < 0)
		return writable;
	attributes_disarm(fd, file);
	result = result_of(ftruncate(writable, size));
	if (writable != fid->fd)
		close(writable);
	return result;
}

static int apply(struct session *session, const struct fid *fid, int fd, const struct stat *file,
                 const struct change *change)
{
	int result;

	if (fid->node->sealed || S_ISCHR(file->st_mode) || S_ISBLK(file->st_mode))
		return -EPERM;
	result = owners_set(session, fd, file, change->owner);
	if (result == 0 && change->fields & SET_SIZE)
		result = set_size(fid, fd, file, change->size);
	if (result == 0 && change->fields & SET_MODE)
		result = change_mode(session, fd, file, change->mode);
	if (result == 0 && change->fields & (SET_ACCESSED | SET_MODIFIED))
		result = result_of(utimensat(fd, "", change->times, AT_EMPTY_PATH));
	return result;
}

int serve_setattr(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct change change;
	struct stat file;
	int fd, result;

	take_change(exchange, &change);
	result = exchange->problem ? -exchange->problem : unlinked_make_private(session, fid);
	fd = result < 0 ? result : fid_reach(session, fid, &file);
	if (fd < 0)
		return fd;
	result = apply(session, fid, fd, &file, &change);
	close(fd);
	return result;
}

int serve_readlink(struct session *session, struct exchange *exchange, struct fid *fid)
{
	char target[PATH_MAX] = "";
	struct stat file;
	int fd = S_ISLNK(fid->node->type) ? fid_reach(session, fid, &file) : -EINVAL, result;

	if (fd < 0)
		return fd;
	result = result_of(readlinkat(fd, "", target, sizeof(target) - 1));
	close(fd);
	put_text(exchange, target);
	return result;
}

int serve_statfs(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct statfs system = { 0 };
	struct stat file;
	int fd = fid_reach(session, fid, &file), result;

	if (fd < 0)
		return fd;
	result = result_of(fstatfs(fd, &system));
	close(fd);
	put32(exchange, V9FS_TYPE);
	put32(exchange, system.f_frsize);
	put64(exchange, system.f_blocks);
	put64(exchange, system.f_bfree);
	put64(exchange, system.f_bavail);
	put64(exchange, system.f_files);
	put64(exchange, system.f_ffree);
	put_bytes(exchange, &system.f_fsid, sizeof(uint64_t));
	put32(exchange, MIN(system.f_namelen, NAME_MAX));
	return result;
}
