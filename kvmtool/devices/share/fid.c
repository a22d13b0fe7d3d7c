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

static struct fid *find(struct session *session, uint32_t number)
{
	struct fid **found = tfind(&(struct fid){ .number = number }, &session->fids, by_number);

	return found ? *found : NULL;
}

struct fid *take_fid(struct session *session, struct exchange *exchange)
{
	struct fid *fid = find(session, take32(exchange));

	if (!fid && !exchange->problem)
		exchange->problem = EBADF;
	return exchange->problem ? NULL : fid;
}

int fid_add(struct session *session, uint32_t number, uint32_t user, struct node *node)
{
	struct fid *fid;

	if (find(session, number))
		return -EBADF;
	if (session->fid_count == FID_MAX)
		return -ENFILE;
	fid = malloc(sizeof(*fid));
	if (!fid)
		return -ENOMEM;
	*fid = (struct fid){ .number = number, .user = user, .node = node, .fd = -1 };
	if (!tsearch(fid, &session->fids, by_number)) {
		free(fid);
		return -ENOMEM;
	}
	node_hold(node);
	session->fid_count++;
	return 0;
}

void fid_remove(struct session *session, struct fid *fid)
{
	if (fid->fd >= 0) {
		close(fid->fd);
		LIST_REMOVE(fid, in_node);
		LIST_REMOVE(fid, in_session);
		session->open_count--;
	}
	tdelete(fid, &session->fids, by_number);
	session->fid_count--;
	node_release(&session->tree, fid->node);
	free(fid);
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
	LIST_INSERT_HEAD(&fid->node->open_fids, fid, in_node);
	LIST_INSERT_HEAD(&session->open_fids, fid, in_session);
	session->open_count++;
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
