/* The control socket's "save" and "migrate" requests. Unless one fails, it answers the request itself. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"

struct connection;
struct monitor;

enum { SAVES_MAX = 32 };

struct saving {
	pid_t copies[SAVES_MAX];     /* those that are writing a file, and zeroes */
	struct migration *migration; /* NULL unless one is under way */
};

int save_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                       struct error *error);
int migrate_serve_request(struct monitor *monitor, struct connection *connection, json_t *request,
                          struct error *error);

/* Whether a migration has sent its last round, which fixes whether the copy starts paused. */
bool migration_is_settled(const struct monitor *monitor);

/* For each child that has been reaped. */
void saving_note_death(struct monitor *monitor, pid_t child);
