/*
 * Who owns a file, as the guest sees it. The monitor's own files belong to the share's owner, which is root
 * unless the guest's mount says otherwise. An owner that chown(2) cannot give a file is kept in an extended
 * attribute, or where there can be none, in this process.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/archive.h"

#define OWNER_UNCHANGED UINT32_MAX

enum { OWNERS_MAX_REMEMBERED = 1 << 16 };

struct session;

struct owner {
	uint32_t user, group;
};

/* It starts zeroed. When it is full, the oldest is forgotten. */
struct remembered_owners {
	void *by_file; /* for tsearch(3) */
	TAILQ_HEAD(, remembered_owner) by_age;
	size_t count;
};

/* `name` is what the guest attaches to. "owner-N" makes the user N the share's owner. */
int owners_attach(struct session *session, const char *name);

struct owner owners_get(struct session *session, int fd, const struct stat *file);

/* Either id may be OWNER_UNCHANGED. Fails with a negative errno value. */
int owners_set(struct session *session, int fd, const struct stat *file, struct owner wanted);

/* For a file that has just been made, which may have the inode of one that is gone. */
void owners_forget(struct session *session, const struct stat *file);
void owners_forget_all(struct session *session);

/* Saves the remembered owners, or loads them into a session that has none. */
void owners_hand_over(struct session *session, struct archive *archive);

/* Comes before a name is removed, which may be its file's last. */
void owners_forget_name(struct session *session, int folder, const char *name);

/* Comes before a change of mode that would stop the monitor from reading the attribute. */
void owners_remember(struct session *session, int fd, const struct stat *file);
