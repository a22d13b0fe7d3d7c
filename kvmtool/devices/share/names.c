/* Requests that look names up, and add, move and remove them. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "devices/share/requests.h"

enum { WALK_MAX_STEPS = 16, UNLINK_FOLDER = 0x200 };

static int climb(struct tree *tree, struct node *node, struct node **next, struct stat *file)
{
	struct node *parent = node->parent ? node->parent : &tree->top;
	int fd = tree_reach(tree, parent, file);

	if (fd < 0)
		return fd;
	close(fd);
	*next = node_hold(parent);
	return 0;
}

/* Replaces `*node`, and the reference to it, if it succeeds. */
static int step(struct tree *tree, struct node **node, const char *name, struct qid *qid)
{
	int folder = tree_enter(tree, *node), result;
	struct node *next = NULL;
	struct stat file;

	if (folder < 0)
		return folder;
	result = strcmp(name, "..") ? tree_find(tree, *node, folder, name, &next, &file)
	                            : climb(tree, *node, &next, &file);
	close(folder);
	if (result < 0)
		return result;
	node_release(tree, *node);
	*node = next;
	*qid = tree_qid(tree, next->identity, &file);
	return 0;
}

static int arrive(struct session *session, struct fid *from, uint32_t number, struct node *node)
{
	int result;

	if (number != from->number)
		return fid_add(session, number, from->user, node);
	result = from->fd >= 0 ? -EBADF : fid_preserve(session, from);
	if (result == 0)
		fid_move(session, from, node);
	return result;
}

/* A walk that fails after its first step says how far it got, and makes no fid. */
int serve_walk(struct session *session, struct exchange *exchange, struct fid *fid)
{
	uint32_t number = take32(exchange);
	uint16_t count = take16(exchange), done = 0;
	char names[WALK_MAX_STEPS][NAME_MAX + 1];
	struct qid qids[WALK_MAX_STEPS];
	struct node *node;
	int result = 0;

	if (count > WALK_MAX_STEPS)
		return -EINVAL;
	for (uint16_t i = 0; i < count; i++)
		take_step(exchange, names[i]);
	if (exchange->problem)
		return -exchange->problem;
	node = node_hold(fid->node);
	while (done < count && (result = step(&session->tree, &node, names[done], &qids[done])) == 0)
		done++;
	if (done == count)
		result = arrive(session, fid, number, node);
	else if (done)
		result = 0;
	node_release(&session->tree, node);
	put16(exchange, done);
	for (uint16_t i = 0; i < done; i++)
		put_qid(exchange, qids[i]);
	return result;
}

struct making {
	char name[NAME_MAX + 1];
	const char *target;
	mode_t mode; /* with the type */
	uint32_t group;
};

static int make_entry(int folder, const struct making *making)
{
	if (S_ISDIR(making->mode))
		return result_of(mkdirat(folder, making->name, 0700));
	if (making->target)
		return result_of(symlinkat(making->target, folder, making->name));
	if (S_ISREG(making->mode) || S_ISFIFO(making->mode) || S_ISSOCK(making->mode))
		return result_of(mknodat(folder, making->name, (making->mode & S_IFMT) | 0600, 0));
	return -EPERM;
}

static int describe_entry(struct session *session, struct exchange *exchange, const struct fid *fid,
                          int folder, const struct making *making)
{
	int fd = openat(folder, making->name, O_PATH | O_NOFOLLOW | O_CLOEXEC), result;
	struct stat file;

	if (fd < 0)
		return -errno;
	result = result_of(fstat(fd, &file));
	if (result == 0) {
		/* Someone else may have put another file in its place. */
		if ((file.st_mode & S_IFMT) == (making->mode & S_IFMT) &&
		    !is_file(session->tree.hidden, &file))
			attributes_set_first(session, fd, fid->user, making->group, making->mode);
		put_qid(exchange,
		        tree_qid(&session->tree, (struct identity){ file.st_dev, file.st_ino }, &file));
	}
	close(fd);
	return result;
}

static int make(struct session *session, struct exchange *exchange, struct fid *fid, struct making *making)
{
	int folder, result;

	making->group = take32(exchange);
	folder = exchange->problem ? -exchange->problem : tree_enter(&session->tree, fid->node);
	if (folder < 0)
		return folder;
	result = make_entry(folder, making);
	if (result == 0) {
		tree_note_removal(&session->tree, fid->node, making->name);
		result = describe_entry(session, exchange, fid, folder, making);
	}
	close(folder);
	return result;
}

int serve_mkdir(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct making making = { 0 };

	take_name(exchange, making.name);
	making.mode = S_IFDIR | (take32(exchange) & ALLPERMS);
	return make(session, exchange, fid, &making);
}

int serve_mknod(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct making making = { 0 };

	take_name(exchange, making.name);
	making.mode = take32(exchange);
	(void)take64(exchange);
	return make(session, exchange, fid, &making);
}

/* The target is only text to us. It is the guest that follows links, among its own files. */
int serve_symlink(struct session *session, struct exchange *exchange, struct fid *fid)
{
	char target[PATH_MAX];
	struct making making = { .target = target, .mode = S_IFLNK };

	take_name(exchange, making.name);
	take_text(exchange, target, sizeof(target));
	return make(session, exchange, fid, &making);
}

/* A name in a folder. */
struct place {
	struct node *folder;
	char name[NAME_MAX + 1];
	int fd;
};

static void take_place(struct exchange *exchange, const struct fid *folder, struct place *place)
{
	place->folder = folder ? folder->node : NULL;
	take_name(exchange, place->name);
}

/* Fails unless the fid's name still leads to its file. */
static int place_of(struct session *session, const struct fid *fid, struct place *place)
{
	struct stat file;
	int fd = tree_reach(&session->tree, fid->node, &file);

	if (fd < 0)
		return fd;
	close(fd);
	if (!fid->node->parent)
		return -EBUSY;
	place->folder = fid->node->parent;
	snprintf(place->name, sizeof(place->name), "%s", fid->node->name);
	return 0;
}

static int remove_name(struct session *session, const struct place *place, int flags)
{
	int folder = tree_enter(&session->tree, place->folder), result;

	if (folder < 0)
		return folder;
	owners_forget_name(session, folder, place->name);
	result = result_of(unlinkat(folder, place->name, flags));
	close(folder);
	if (result == 0)
		tree_note_removal(&session->tree, place->folder, place->name);
	return result;
}

int serve_unlinkat(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct place place;
	int flags;

	take_place(exchange, fid, &place);
	flags = take32(exchange) & UNLINK_FOLDER ? AT_REMOVEDIR : 0;
	return exchange->problem ? -exchange->problem : remove_name(session, &place, flags);
}

/* The fid goes even if the file stays. */
int serve_remove(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct place place = { 0 };
	int result = session->read_only ? -EROFS : place_of(session, fid, &place);

	(void)exchange;
	if (result == 0)
		result = remove_name(session, &place, S_ISDIR(fid->node->type) ? AT_REMOVEDIR : 0);
	fid_remove(session, fid);
	return result;
}

static bool is_off_limits(const struct tree *tree, const struct place *place)
{
	struct stat file;

	return fstatat(place->fd, place->name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
	       (is_file(tree->hidden, &file) || S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode));
}

/* Gives a file another name, besides its old one or in its place. */
static int add_name(struct tree *tree, struct place *from, struct place *to, bool keep_old)
{
	int result;

	from->fd = tree_enter(tree, from->folder);
	if (from->fd < 0)
		return from->fd;
	to->fd = tree_enter(tree, to->folder);
	if (to->fd < 0)
		result = to->fd;
	else if (is_off_limits(tree, from))
		result = -EPERM;
	else if (keep_old)
		result = result_of(linkat(from->fd, from->name, to->fd, to->name, 0));
	else
		result = result_of(renameat(from->fd, from->name, to->fd, to->name));
	fd_close(&from->fd);
	fd_close(&to->fd);
	if (result == 0 && !keep_old)
		tree_note_move(tree, from->folder, from->name, to->folder, to->name);
	return result;
}

int serve_renameat(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct place from, to;

	take_place(exchange, fid, &from);
	take_place(exchange, take_fid(session, exchange), &to);
	return exchange->problem ? -exchange->problem : add_name(&session->tree, &from, &to, false);
}

int serve_rename(struct session *session, struct exchange *exchange, struct fid *fid)
{
	struct place from = { 0 }, to;
	int result;

	take_place(exchange, take_fid(session, exchange), &to);
	result = exchange->problem ? -exchange->problem : place_of(session, fid, &from);
	return result ? result : add_name(&session->tree, &from, &to, false);
}

int serve_link(struct session *session, struct exchange *exchange, struct fid *fid)
{
	const struct fid *file = take_fid(session, exchange);
	struct place from = { 0 }, to;
	int result;

	take_place(exchange, fid, &to);
	result = exchange->problem ? -exchange->problem : place_of(session, file, &from);
	return result ? result : add_name(&session->tree, &from, &to, true);
}
