/*
 * A function for each request. It takes the fields that follow the first fid, and does nothing if one is bad.
 * It returns 0 with its reply written, or a negative errno value.
 */
#pragma once

#include <errno.h>

#include "devices/share/fid.h"

typedef int request_handler(struct session *session, struct exchange *exchange, struct fid *fid);

/* contents.c */
request_handler serve_open, serve_create, serve_read, serve_write, serve_readdir, serve_fsync, serve_lock,
	serve_getlock;

/* Opens a fid as a guest may, with the host's flags. */
int contents_open(struct session *session, struct fid *fid, int flags);

/* names.c */
request_handler serve_walk, serve_mkdir, serve_mknod, serve_symlink, serve_link, serve_unlinkat, serve_remove,
	serve_renameat, serve_rename;

/* attributes.c */
request_handler serve_getattr, serve_setattr, serve_readlink, serve_statfs;

/* Gives a file that has just been made the guest's owner and mode, whatever our umask is. */
void attributes_set_first(struct session *session, int fd, uint32_t user, uint32_t group, mode_t mode);

/* Takes the set-ID bits from a file that is about to be written, which the host would not do for root. */
void attributes_disarm(int fd, const struct stat *file);

static inline int result_of(long returned)
{
	return returned < 0 ? -errno : 0;
}
