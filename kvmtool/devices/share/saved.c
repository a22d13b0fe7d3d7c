#include "devices/share/saved.h"

#include <dirent.h>
#include <fcntl.h>
#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/fields.h"
#include "devices/share/requests.h"

/* Nothing that could make or truncate a file. */
enum { KEPT_FLAGS = O_ACCMODE | O_APPEND | O_DSYNC | O_SYNC };

enum place { NAMELESS, NAMED, OPEN };

struct saved_fid {
	uint32_t number, user, flags;
	uint8_t type; /* a DT_ value */
	uint8_t place;
	char path[PATH_MAX]; /* empty for the top */
};

struct job {
	struct session *session;
	const char *tag;
	struct archive *archive;
};

static void archive_path(void *fid, struct archive *archive)
{
	archive_text(archive, ((struct saved_fid *)fid)->path, PATH_MAX);
}

static const struct field saved_fid_fields[] = {
	SAVED(saved_fid, number, 1),
	SAVED(saved_fid, user, 1),
	SAVED(saved_fid, type, 1),
	SAVED(saved_fid, place, 1),
	SAVED(saved_fid, flags, 1),
	SAVED_BY(saved_fid, path, 1, archive_path),
	NOT_SAVED(),
};

static void archive_fid(struct archive *archive, struct saved_fid *fid)
{
	archive_fields(archive, fid, saved_fid_fields);
	if (archive->failed)
		return;
	archive_expect(archive,
	               fid->type <= IFTODT(S_IFMT) && fid->place <= OPEN && !(fid->flags & ~KEPT_FLAGS) &&
	                       (fid->flags & O_ACCMODE) != O_ACCMODE,
	               "shared file");
}

/* A restore will open whatever has the name, so that must be the file that the guest has. */
static void check_open_file(const struct job *job, const struct fid *fid, const char *name)
{
	struct stat named, own;
	int reached = tree_reach(&job->session->tree, fid->node, &named), fd;

	if (reached < 0 || fstat(fid->fd, &own) < 0 ||
	    !is_file((struct identity){ own.st_dev, own.st_ino }, &named))
		archive_fail(
			job->archive,
			"the guest has '%.160s' open in the shared folder '%s', but it was deleted, moved or replaced; close it in the guest",
			name, job->tag);
	else if ((fd = fd_reopen(reached, fid->node->sealed ? O_PATH : fid->flags & ~O_SYNC)) < 0)
		archive_fail(
			job->archive,
			"the guest has '%.160s' open in the shared folder '%s', but it cannot be opened again: %s; close it in the guest",
			name, job->tag, strerror(-fd));
	else
		close(fd);
	fd_close(&reached);
}

static void save_fid(const void *entry, VISIT visit, void *context)
{
	const struct fid *fid = *(struct fid *const *)entry;
	const struct job *job = context;
	const struct tree *tree = &job->session->tree;
	struct saved_fid saved;
	int start = 0;

	if ((visit != postorder && visit != leaf) || job->archive->failed)
		return;
	*saved.path = '\0';
	if (fid->node != &tree->top && (start = tree_spell_path(tree, fid->node, saved.path)) >= 0)
		memmove(saved.path, saved.path + start, PATH_MAX - start);
	if (start < 0)
		*saved.path = '\0';
	if (fid->fd >= 0)
		check_open_file(job, fid, start < 0 ? fid->node->name : *saved.path ? saved.path : ".");
	saved.number = fid->number;
	saved.user = fid->user;
	saved.type = IFTODT(fid->node->type);
	saved.place = start < 0 ? NAMELESS : fid->fd < 0 ? NAMED : OPEN;
	saved.flags = fid->fd < 0 ? 0 : fid->flags;
	archive_fid(job->archive, &saved);
}

/* Replaces `*node`, and the reference to it, if it succeeds. */
static int descend(struct tree *tree, struct node **node, const char *name, mode_t type)
{
	struct node *child = node_child(*node, name);
	int result = 0;

	if (child && child->type != type)
		return -EINVAL;
	if (child)
		node_hold(child);
	else if ((result = tree_add_unseen(tree, *node, name, &child)) < 0)
		return result;
	child->type = type;
	node_release(tree, *node);
	*node = child;
	return 0;
}

/* Starts at the top, and ends as descend() does. */
static int follow(struct tree *tree, struct node **node, const struct saved_fid *saved)
{
	const char *no_name = "/";
	char copy[PATH_MAX], *rest = copy;
	int result = 0;

	if (saved->place == NAMELESS) {
		result = descend(tree, node, no_name, DTTOIF(saved->type));
		tree_note_removal(tree, &tree->top, no_name);
		return result;
	}
	if (!*saved->path)
		return saved->type == DT_DIR ? 0 : -EINVAL;
	memcpy(copy, saved->path, strlen(saved->path) + 1);
	while (rest && result == 0) {
		const char *name = strsep(&rest, "/");

		if (!*name || !strcmp(name, ".") || !strcmp(name, "..") || strlen(name) > NAME_MAX)
			return -EINVAL;
		result = descend(tree, node, name, rest ? S_IFDIR : DTTOIF(saved->type));
	}
	return result;
}

static const char *remedy(int code)
{
	if (code == EROFS)
		return "share the folder without ro";
	return code == ENFILE || code == EMFILE ? "raise ulimit -n"
	                                        : "put it back, or share the folder that has it";
}

static void load_fid(const struct job *job)
{
	struct session *session = job->session;
	struct archive *archive = job->archive;
	struct saved_fid saved;
	struct node *node;
	int result;

	archive_fid(archive, &saved);
	if (archive->failed)
		return;
	node = node_hold(&session->tree.top);
	result = follow(&session->tree, &node, &saved);
	if (result == 0)
		result = fid_add(session, saved.number, saved.user, node);
	node_release(&session->tree, node);
	if (result == -ENOMEM)
		archive_fail(archive, "there is no memory for the shared folder '%s'; free some", job->tag);
	if (!archive_expect(archive, result == 0, "name in a shared folder") || saved.place != OPEN)
		return;
	result = contents_open(session, fid_find(session, saved.number), (int)saved.flags);
	if (result < 0)
		archive_fail(archive, "cannot open '%.160s' again in the shared folder '%s': %s; %s",
		             saved.path, job->tag,
		             result == -ESTALE ? "it is another kind of file now" : strerror(-result),
		             remedy(-result));
}

static void archive_fids(void *whole, struct archive *archive)
{
	struct session *session = whole;
	struct job job = { session, session->tag, archive };
	const uint32_t size = session->message_size;
	uint32_t count = session->fid_count;

	archive_field(archive, count);
	if (!archive_expect(archive,
	                    size ? size >= SESSION_MIN_MESSAGE && size <= SESSION_MAX_MESSAGE : !count,
	                    "9P message size"))
		return;
	if (!archive->loading)
		twalk_r(session->fids, save_fid, &job);
	for (uint32_t i = 0; archive->loading && i < count && !archive->failed; i++)
		load_fid(&job);
}

/* The tree and the open files are made again from the fids' paths. */
static const struct field session_fields[] = {
	SAVED(session, message_size, 1),
	SAVED_BY(session, fids, 1, archive_fids),
	NOT_SAVED(tag, tree, read_only, user, group, owners, sync, is_repeat, written, fid_count, open_fids,
	          open_count, forks, new_fids, former_fids, former_message_size),
};

void session_archive(struct session *session, const char *tag, struct archive *archive)
{
	session->tag = tag;
	archive_fields(archive, session, session_fields);
}
