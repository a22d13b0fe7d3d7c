#include "devices/share/session.h"

#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/share/requests.h"

#define VERSION "9P2000.L"

enum { TFLUSH = 108, TVERSION = 100, TATTACH = 104 };

int session_open(struct session *session, const char *path, bool read_only, const struct stat *hidden)
{
	*session = (struct session){
		.read_only = read_only, .user = geteuid(), .group = getegid(), .sync = session_sync
	};
	return tree_open(&session->tree, path, hidden);
}

int session_sync(struct session *session, int fd, bool data_only)
{
	(void)session;
	return (data_only ? fdatasync : fsync)(fd) < 0 ? -errno : 0;
}

void session_reset(struct session *session)
{
	fid_remove_all(session);
	owners_forget_all(session);
	session->message_size = 0;
}

void session_note_fork(struct session *session)
{
	session->forks++;
}

/* As after a fork, a file with no name is copied before it is changed, and so is rewound too. */
void session_set_checkpoint(struct session *session, bool wanted)
{
	fid_forget_changes(session);
	tree_set_checkpoint(&session->tree, wanted);
	session->former_message_size = session->message_size;
	session_note_fork(session);
}

int session_rewind(struct session *session)
{
	int result = fid_undo_changes(session);

	session->message_size = session->former_message_size;
	return result < 0 ? result : tree_rewind(&session->tree);
}

void session_list_descriptors(const struct session *session, struct fd_list *list)
{
	fd_list_add(list, session->tree.fd);
	for (const struct fid *fid = LIST_FIRST(&session->open_fids); fid; fid = LIST_NEXT(fid, in_session))
		fd_list_add(list, fid->fd);
}

static int serve_version(struct session *session, struct exchange *exchange)
{
	uint32_t size = take32(exchange);
	char version[NAME_MAX + 1];

	take_text(exchange, version, sizeof(version));
	if (exchange->problem || size < SESSION_MIN_MESSAGE)
		return exchange->problem ? -exchange->problem : -EMSGSIZE;
	session_reset(session);
	size = MIN(size, (uint32_t)SESSION_MAX_MESSAGE);
	if (!strcmp(version, VERSION))
		session->message_size = size;
	put32(exchange, size);
	put_text(exchange, session->message_size ? VERSION : "unknown");
	return 0;
}

/* There is one tree, whatever its name, and users are known by number. */
static int serve_attach(struct session *session, struct exchange *exchange)
{
	uint32_t number = take32(exchange), user;
	struct tree *tree = &session->tree;
	char name[PATH_MAX];
	struct stat file;
	int result;

	(void)take32(exchange);
	take_text(exchange, name, sizeof(name)); /* the user's, and then the tree's */
	take_text(exchange, name, sizeof(name));
	user = take32(exchange);
	if (exchange->problem)
		return -exchange->problem;
	if (fstat(tree->fd, &file) < 0)
		return -errno;
	put_qid(exchange, tree_qid(tree, tree->top.identity, &file));
	result = owners_attach(session, name);
	return result < 0 ? result : fid_add(session, number, user, &tree->top);
}

static int serve_clunk(struct session *session, struct exchange *exchange, struct fid *fid)
{
	(void)exchange;
	fid_remove(session, fid);
	return 0;
}

/* By message type. Open and remove see to a read-only folder themselves. */
static const struct {
	request_handler *serve;
	bool changes;
} handlers[] = {
	[8] = { serve_statfs, false },    [12] = { serve_open, false },    [14] = { serve_create, true },
	[16] = { serve_symlink, true },   [18] = { serve_mknod, true },    [20] = { serve_rename, true },
	[22] = { serve_readlink, false }, [24] = { serve_getattr, false }, [26] = { serve_setattr, true },
	[40] = { serve_readdir, false },  [50] = { serve_fsync, false },   [52] = { serve_lock, false },
	[54] = { serve_getlock, false },  [70] = { serve_link, true },     [72] = { serve_mkdir, true },
	[74] = { serve_renameat, true },  [76] = { serve_unlinkat, true }, [110] = { serve_walk, false },
	[116] = { serve_read, false },    [118] = { serve_write, true },   [120] = { serve_clunk, false },
	[122] = { serve_remove, false },
};

static int dispatch(struct session *session, struct exchange *exchange, uint8_t type)
{
	struct fid *fid;

	if (type == TVERSION)
		return serve_version(session, exchange);
	if (exchange->problem || !session->message_size)
		return -EPROTO;
	if (type == TATTACH)
		return serve_attach(session, exchange);
	/* Every earlier request has been answered. */
	if (type == TFLUSH)
		return 0;
	if (type >= ARRAY_SIZE(handlers) || !handlers[type].serve)
		return -EOPNOTSUPP;
	fid = take_fid(session, exchange);
	if (!fid)
		return -exchange->problem;
	if (handlers[type].changes && session->read_only)
		return -EROFS;
	return handlers[type].serve(session, exchange, fid);
}

uint32_t session_serve(struct session *session, struct buffers *request, struct buffers *reply)
{
	struct exchange exchange;
	uint32_t size;
	uint16_t tag;
	uint8_t type;
	int result;

	if (wire_begin(&exchange, request, reply) < 0)
		return 0;
	size = take32(&exchange);
	type = take8(&exchange);
	tag = take16(&exchange);
	buffers_limit(request, size < WIRE_HEADER ? 0 : size - WIRE_HEADER);
	result = dispatch(session, &exchange, type);
	return wire_finish(&exchange, type + 1, tag, result < 0 ? -result : exchange.problem);
}
