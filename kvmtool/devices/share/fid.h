/* The client's handles on files. Functions that return an int fail with a negative errno value. */
#pragma once

#include "devices/share/session.h"

enum { FID_MAX = 1 << 20, FID_MAX_OPEN = 1 << 16 };

struct fid {
	uint32_t number;
	uint32_t user; /* the guest's, who is to own what is made through it */
	struct node *node;

	/* Once it is open. Other VMs may share the description, so its offset means nothing. */
	int fd, flags;
	uint64_t forks; /* behind the session's count if the file may have been open at a fork */
	LIST_ENTRY(fid) in_node, in_session;

	uint64_t era;
	LIST_ENTRY(fid) in_changes;
	struct identity identity; /* the node's, while this is a former fid */
	bool sealed;
};

struct fid *fid_find(struct session *session, uint32_t number);

/* Takes a number from the request. Returns NULL, and notes the problem, if there is no such fid. */
struct fid *take_fid(struct session *session, struct exchange *exchange);

/* Takes a reference of its own to the node. */
int fid_add(struct session *session, uint32_t number, uint32_t user, struct node *node);
void fid_remove(struct session *session, struct fid *fid);
void fid_remove_all(struct session *session);

/* Comes before a fid is pointed at another node or file, or opened, so that a rewind can undo that. */
int fid_preserve(struct session *session, struct fid *fid);

/* For session.c. */
void fid_forget_changes(struct session *session);
int fid_undo_changes(struct session *session);

/* Points a fid that is not open at another node. */
void fid_move(struct session *session, struct fid *fid, struct node *node);

/* Fails if one more open file would pass the limit, or leave the monitor short. */
int fid_check_room(const struct session *session);
void fid_set_open(struct session *session, struct fid *fid, int fd, int flags);

/* Like tree_reach(), but an open file is found even if it has been moved or removed. */
int fid_reach(struct session *session, const struct fid *fid, struct stat *file);

/* The path that leads to a descriptor's own file, and no further even if that is a link. */
struct fd_path {
	char text[32];
};
struct fd_path fd_path(int fd);

/* Opens a descriptor's file again. The caller has seen that it is a plain file or a folder. */
int fd_reopen(int fd, int flags);
