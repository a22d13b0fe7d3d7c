#include "devices/share/fid.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static int by_number(const void *a, const void *b)
{
	uint32_t left = ((const struct fid *)a)->number, right = ((const struct fid *)b)->number;

	return (left > right) - (left < right);
}

struct fid *fid_find(struct session *session, uint32_t number)
{
	struct fid **found = tfind(&(struct fid){ .number = number }, &session->fids, by_number);

	return found ? *found : NULL;
}

struct fid *take_fid(struct session *session, struct exchange *exchange)
{
	struct fid *fid = fid_find(session, take32(exchange));

	if (!fid && !exchange->problem)
		exchange->problem = EBADF;
	return exchange->problem ? NULL : fid;
}

static void mark_new(struct session *session, struct fid *fid)
{
	fid->era = session->tree.era;
	if (session->tree.has_checkpoint)
		LIST_INSERT_HEAD(&session->new_fids, fid, in_changes);
}

static void list_as_open(struct session *session, struct fid *fid)
{
	LIST_INSERT_HEAD(&fid->node->open_fids, fid, in_node);
	LIST_INSERT_HEAD(&session->open_fids, fid, in_session);
	session->open_count++;
}

static int enter(struct session *session, struct fid *fid)
{
	if (!tsearch(fid, &session->fids, by_number))
		return -ENOMEM;
	session->fid_count++;
	return 0;
}

int fid_add(struct session *session, uint32_t number, uint32_t user, struct node *node)
{
	struct fid *fid;

	if (fid_find(session, number))
		return -EBADF;
	if (session->fid_count == FID_MAX)
		return -ENFILE;
	fid = malloc(sizeof(*fid));
	if (!fid)
		return -ENOMEM;
	*fid = (struct fid){ .number = number, .user = user, .node = node, .fd = -1 };
	if (enter(session, fid) < 0) {
		free(fid);
		return -ENOMEM;
	}
	node_hold(node);
	mark_new(session, fid);
	return 0;
}

static void destroy(struct session *session, struct fid *fid)
{
	fd_close(&fid->fd);
	node_release(&session->tree, fid->node);
	free(fid);
}

/* It keeps its descriptor and its node. */
static void retire(struct session *session, struct fid *fid)
{
	fid->identity = fid->node->identity;
	fid->sealed = fid->node->sealed;
	LIST_INSERT_HEAD(&session->former_fids, fid, in_changes);
}

void fid_remove(struct session *session, struct fid *fid)
{
	if (fid->fd >= 0) {
		LIST_REMOVE(fid, in_node);
		LIST_REMOVE(fid, in_session);
		session->open_count--;
	}
	tdelete(fid, &session->fids, by_number);
	session->fid_count--;
	if (tree_must_keep(&session->tree, fid->era)) {
		retire(session, fid);
		return;
	}
	if (session->tree.has_checkpoint)
		LIST_REMOVE(fid, in_changes);
	destroy(session, fid);
}

int fid_preserve(struct session *session, struct fid *fid)
{
	struct fid *former;

	if (!tree_must_keep(&session->tree, fid->era))
		return 0;
	former = malloc(sizeof(*former));
	if (!former)
		return -ENOMEM;
	*former = *fid;
	if (fid->fd >= 0 && (former->fd = fcntl(fid->fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		free(former);
		return -ENFILE;
	}
	node_hold(former->node);
	retire(session, former);
	mark_new(session, fid);
	return 0;
}

void fid_forget_changes(struct session *session)
{
	for (struct fid *fid = LIST_FIRST(&session->former_fids), *next; fid; fid = next) {
		next = LIST_NEXT(fid, in_changes);
		destroy(session, fid);
	}
	LIST_INIT(&session->former_fids);
	LIST_INIT(&session->new_fids);
}

/* While a file was closed, its node may have come to stand for another. */
int fid_undo_changes(struct session *session)
{
	struct fid *fid, *next;

	for (fid = LIST_FIRST(&session->new_fids); fid; fid = next) {
		next = LIST_NEXT(fid, in_changes);
		fid_remove(session, fid);
	}
	while ((fid = LIST_FIRST(&session->former_fids))) {
		if (enter(session, fid) < 0)
			return -ENOMEM;
		LIST_REMOVE(fid, in_changes);
		if (fid->fd < 0)
			continue;
		fid->node->identity = fid->identity;
		fid->node->sealed = fid->sealed;
		list_as_open(session, fid);
	}
	return 0;
}

/* The root of a search tree is a node of it, and a node starts with its key. */
void fid_remove_all(struct session *session)
{
	while (session->fids)
		fid_remove(session, *(struct fid **)session->fids);
}

void fid_move(struct session *session, struct fid *fid, struct node *node)
{
	struct node *old = fid->node;

	fid->node = node_hold(node);
	node_release(&session->tree, old);
}

/* A new descriptor has the lowest free number, so that says how full the table is. */
int fid_check_room(const struct session *session)
{
	int fd = fcntl(session->tree.fd, F_DUPFD_CLOEXEC, 0);
	struct rlimit limit;

	if (fd < 0)
		return -ENFILE;
	close(fd);
	getrlimit(RLIMIT_NOFILE, &limit);
	return session->open_count < FID_MAX_OPEN && (rlim_t)fd < limit.rlim_cur / 4 * 3 ? 0 : -ENFILE;
}

void fid_set_open(struct session *session, struct fid *fid, int fd, int flags)
{
	const struct fid *other = LIST_FIRST(&fid->node->open_fids);

	fid->fd = fd;
	fid->flags = flags;
	fid->forks = other ? other->forks : session->forks;
	list_as_open(session, fid);
}

int fid_reach(struct session *session, const struct fid *fid, struct stat *file)
{
	const struct fid *open = fid->fd >= 0 ? fid : LIST_FIRST(&fid->node->open_fids);
	int fd;

	if (!open)
		return tree_reach(&session->tree, fid->node, file);
	fd = fstat(open->fd, file) < 0 ? -1 : fcntl(open->fd, F_DUPFD_CLOEXEC, 0);
	return fd < 0 ? -errno : fd;
}

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

/* Without O_NONBLOCK this would wait for whoever holds a lease on the file. */
int fd_reopen(int fd, int flags)
{
	int opened = open(fd_path(fd).text, flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	return opened < 0 ? -errno : opened;
}
