#include "devices/share/owners.h"

#include <endian.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "devices/share/requests.h"

#define ATTRIBUTE "user.hyperfork.owner"
#define OWNER_PREFIX "owner-"

/*
 * 9P reserves this number, so no client has a use for it. A fid with it holds the share's owner, which is
 * thus forked, rewound and saved along with the others.
 */
#define OWNER_FID UINT32_MAX

struct remembered_owner {
	struct identity file;
	mode_t type;
	struct owner owner;
	TAILQ_ENTRY(remembered_owner) in_age;
};

static bool is_same(struct owner a, struct owner b)
{
	return a.user == b.user && a.group == b.group;
}

static int by_file(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct identity));
}

static struct remembered_owner *recall(struct remembered_owners *owners, const struct stat *file)
{
	struct remembered_owner **found =
		tfind(&(struct identity){ file->st_dev, file->st_ino }, &owners->by_file, by_file);

	return found ? *found : NULL;
}

static void forget(struct remembered_owners *owners, struct remembered_owner *entry)
{
	if (!entry)
		return;
	tdelete(entry, &owners->by_file, by_file);
	TAILQ_REMOVE(&owners->by_age, entry, in_age);
	owners->count--;
	free(entry);
}

static int remember(struct remembered_owners *owners, const struct stat *file, struct owner owner)
{
	struct remembered_owner *entry = malloc(sizeof(*entry));

	if (!entry)
		return -ENOMEM;
	*entry = (struct remembered_owner){ .file = { file->st_dev, file->st_ino },
		                            .type = file->st_mode & S_IFMT,
		                            .owner = owner };
	forget(owners, recall(owners, file));
	if (owners->count == OWNERS_MAX_REMEMBERED)
		forget(owners, TAILQ_FIRST(&owners->by_age));
	if (!tsearch(entry, &owners->by_file, by_file)) {
		free(entry);
		return -ENOMEM;
	}
	if (!owners->count++)
		TAILQ_INIT(&owners->by_age);
	TAILQ_INSERT_TAIL(&owners->by_age, entry, in_age);
	return 0;
}

void owners_forget(struct session *session, const struct stat *file)
{
	forget(&session->owners, recall(&session->owners, file));
}

void owners_forget_name(struct session *session, int folder, const char *name)
{
	struct stat file;

	if (session->owners.count && fstatat(folder, name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
	    !S_ISDIR(file.st_mode) && file.st_nlink == 1)
		owners_forget(session, &file);
}

void owners_forget_all(struct session *session)
{
	tdestroy(session->owners.by_file, free);
	session->owners = (struct remembered_owners){ 0 };
}

void owners_hand_over(struct session *session, struct archive *archive)
{
	struct remembered_owner loaded = { 0 },
				*entry = archive->loading ? &loaded : TAILQ_FIRST(&session->owners.by_age);
	size_t count = session->owners.count;

	archive_field(archive, count);
	for (; count && !archive->failed; count--) {
		archive_field(archive, entry->file);
		archive_field(archive, entry->type);
		archive_field(archive, entry->owner);
		if (!archive->loading)
			entry = TAILQ_NEXT(entry, in_age);
		else if (remember(&session->owners,
		                  &(struct stat){ .st_dev = entry->file.device,
		                                  .st_ino = entry->file.inode,
		                                  .st_mode = entry->type },
		                  entry->owner) < 0)
			archive_fail(archive, "there is no memory for a shared folder's owners; free some");
	}
}

static uint32_t share_owner(struct session *session)
{
	const struct fid *fid = fid_find(session, OWNER_FID);

	return fid ? fid->user : 0;
}

int owners_attach(struct session *session, const char *name)
{
	struct fid *old = fid_find(session, OWNER_FID);
	uint32_t user;

	if (strncmp(name, OWNER_PREFIX, strlen(OWNER_PREFIX)) != 0)
		return 0;
	user = strtoul(name + strlen(OWNER_PREFIX), NULL, 10);
	if (user == share_owner(session))
		return 0;
	if (old)
		fid_remove(session, old);
	return fid_add(session, OWNER_FID, user, &session->tree.top);
}

static struct owner by_host_ids(struct session *session, const struct stat *file)
{
	return (struct owner){ file->st_uid == session->user ? share_owner(session) : file->st_uid,
		               file->st_gid == session->group ? 0 : file->st_gid };
}

/* Only these two kinds can have a user's attributes, and only they are safe to open. */
static int open_for_attribute(int fd, const struct stat *file)
{
	return S_ISREG(file->st_mode) || S_ISDIR(file->st_mode) ? fd_reopen(fd, O_RDONLY) : -EPERM;
}

static bool read_attribute(int fd, const struct stat *file, struct owner *owner)
{
	int opened = open_for_attribute(fd, file);
	uint32_t ids[2];
	const bool found = opened >= 0 && fgetxattr(opened, ATTRIBUTE, ids, sizeof(ids)) == sizeof(ids);

	fd_close(&opened);
	if (found)
		*owner = (struct owner){ le32toh(ids[0]), le32toh(ids[1]) };
	return found;
}

/* It takes the rights to read and to write, which the file's owner can lend itself. */
static bool write_attribute(int fd, const struct stat *file, struct owner owner)
{
	const uint32_t ids[] = { htole32(owner.user), htole32(owner.group) };
	const mode_t needed = S_IRUSR | S_IWUSR, mode = file->st_mode & ALLPERMS;
	const bool lent = (S_ISREG(file->st_mode) || S_ISDIR(file->st_mode)) && (mode & needed) != needed &&
	                  chmod(fd_path(fd).text, mode | needed) == 0;
	int opened = open_for_attribute(fd, file);
	const bool written = opened >= 0 && fsetxattr(opened, ATTRIBUTE, ids, sizeof(ids), 0) == 0;

	fd_close(&opened);
	if (lent)
		chmod(fd_path(fd).text, mode);
	return written;
}

/* Root can give a file any owner but the one that its own files are shown with. */
static bool may_have_record(struct session *session, const struct stat *file)
{
	return file->st_uid == session->user && (session->user != 0 || share_owner(session) != 0);
}

struct owner owners_get(struct session *session, int fd, const struct stat *file)
{
	const struct remembered_owner *entry = recall(&session->owners, file);
	struct owner owner = by_host_ids(session, file);

	/* The host or another VM may have given the inode to a new file. */
	if (entry && entry->type == (file->st_mode & S_IFMT) && file->st_uid == session->user)
		return entry->owner;
	if (may_have_record(session, file))
		read_attribute(fd, file, &owner);
	return owner;
}

void owners_remember(struct session *session, int fd, const struct stat *file)
{
	struct owner owner;

	if (may_have_record(session, file) && !recall(&session->owners, file) &&
	    read_attribute(fd, file, &owner))
		remember(&session->owners, file, owner);
}

static int change_host_ids(struct session *session, int fd, const struct stat *file, struct owner wanted)
{
	const struct owner shown = by_host_ids(session, file);
	const uid_t user = wanted.user && wanted.user != share_owner(session) ? wanted.user : session->user;
	const gid_t group = wanted.group ?: session->group;

	if (is_same(wanted, shown))
		return 0;
	return result_of(fchownat(fd, "", wanted.user == shown.user ? OWNER_UNCHANGED : user,
	                          wanted.group == shown.group ? OWNER_UNCHANGED : group, AT_EMPTY_PATH));
}

int owners_set(struct session *session, int fd, const struct stat *file, struct owner wanted)
{
	struct owner current;
	struct stat changed;
	int result;

	if (wanted.user == OWNER_UNCHANGED && wanted.group == OWNER_UNCHANGED)
		return 0;
	current = owners_get(session, fd, file);
	wanted.user = wanted.user == OWNER_UNCHANGED ? current.user : wanted.user;
	wanted.group = wanted.group == OWNER_UNCHANGED ? current.group : wanted.group;
	if (is_same(wanted, current))
		return 0;
	result = change_host_ids(session, fd, file, wanted);
	if (fstat(fd, &changed) < 0)
		return -errno;
	if (changed.st_uid != session->user)
		return result;
	owners_forget(session, &changed);
	if (changed.st_mode & S_IRUSR && is_same(wanted, owners_get(session, fd, &changed)))
		return 0;
	if (write_attribute(fd, &changed, wanted) && is_same(wanted, owners_get(session, fd, &changed)))
		return 0;
	return remember(&session->owners, &changed, wanted);
}
