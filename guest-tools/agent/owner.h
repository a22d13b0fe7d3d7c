#pragma once

#include <sys/types.h>

/* Whose the files are that a request makes. */
struct owner {
	uid_t user;
	gid_t group;
};

/* `spec` is USER[:GROUP]. NULL gives -1 for both, which chown(2) takes for no change. May end the worker. */
struct owner owner_find(int client, const char *spec);
