/*
 * The state folder, $HOME/.lkvm. A VM has NAME.sock and NAME.vsock there while it lives, and NAME.record for
 * longer.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { NAME_MAX_BYTES = 64, NAME_SIZE = NAME_MAX_BYTES + 1 };

#define SOCKET_SUFFIX ".sock"
#define VSOCK_SUFFIX ".vsock"
#define RECORD_SUFFIX ".record"
#define KEEPER_SUFFIX ".keeper"

struct file_name {
	char text[NAME_SIZE + 24];
};

int name_check(const char *name, struct error *error);
/* Writes "BASE-INDEX", or fails if that is too long for a name. */
int name_numbered(char name[NAME_SIZE], const char *base, uint32_t index, struct error *error);
struct file_name home_file(const char *name, const char *suffix);

/* What the names of a family's own files start with, and the family that such a start stands for. */
struct file_name home_family_stem(uint64_t family);
uint64_t home_family_of(const char *stem);

/* Returns the folder's descriptor, making the folder if need be. */
int home_open(struct error *error);
int open_home_or_die(void);

/* Held, briefly, by whoever adds or removes a name's files. Locks belong to each home_open() call. */
void home_lock(int home);
void home_unlock(int home);

/* Calls `visit` with each file name that ends in `suffix`, less the suffix, in natural order. */
int home_scan(int home, const char *suffix, void (*visit)(const char *name, void *context), void *context,
              struct error *error);

/* Returns a socket, or -1 with errno set: ENOENT or ECONNREFUSED if no VM has the name. Never blocks. */
int home_connect(int home, const char *name, const char *suffix);

/* The same, but deletes a socket that nothing listens on; with a control socket, the vsock one too. */
int home_connect_or_delete(int home, const char *name, const char *suffix);

/* Returns a listening socket for a name that the caller has found free under the lock. */
int home_listen(int home, const char *name, const char *suffix, struct error *error);
