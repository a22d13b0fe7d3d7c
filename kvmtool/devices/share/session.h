/* A 9P2000.L server for one folder. It knows nothing of KVM: a request goes in, and a reply comes out. */
#pragma once

#include "base/fd.h"
#include "devices/share/owners.h"
#include "devices/share/tree.h"

enum { SESSION_MIN_MESSAGE = 4096, SESSION_MAX_MESSAGE = 1 << 20 };

/* It points into itself, so it cannot be copied. */
struct session {
	const char *tag; /* for messages, while it is saved or loaded */
	struct tree tree;
	bool read_only;
	uid_t user; /* the monitor's */
	gid_t group;
	struct remembered_owners owners;
	/* Serves an fsync, and fails with a negative errno value. It starts as session_sync(). */
	int (*sync)(struct session *session, int fd, bool data_only);
	bool is_repeat;        /* the request was served before, up to its sync */
	ssize_t written;       /* by the last write */
	uint32_t message_size; /* 0 until a version is agreed */

	void *fids; /* for tsearch(3) */
	size_t fid_count;
	LIST_HEAD(, fid) open_fids;
	size_t open_count;
	uint64_t forks;

	/* What has changed since the checkpoint, if the tree has one. A fid that was altered is in both. */
	LIST_HEAD(, fid) new_fids, former_fids;
	uint32_t former_message_size;
};

/* Fails as tree_open() does. */
int session_open(struct session *session, const char *path, bool read_only, const struct stat *hidden);

/* Returns the size of the reply, or 0 if there is no room for one. */
uint32_t session_serve(struct session *session, struct buffers *request, struct buffers *reply);

int session_sync(struct session *session, int fd, bool data_only);

/* Forgets the client. */
void session_reset(struct session *session);

/* For both sides of a fork, which share every open file until one of them has to have its own. */
void session_note_fork(struct session *session);

/* Takes the fids as they are now for its checkpoint, or has none. */
void session_set_checkpoint(struct session *session, bool wanted);

/* Takes time only for what has changed. It fails for lack of memory, and then the session is of no use. */
int session_rewind(struct session *session);

/* The session must have no checkpoint. */
void session_list_descriptors(const struct session *session, struct fd_list *list);
