/* One clone's round: its agent runs the hooks, it waits, it serves a connection, and it is rewound. */
#pragma once

#include <sys/queue.h>

#include "control.h"
#include "family/home.h"
#include "relay.h"

enum clone_state { CLONE_PREPARING, CLONE_READY, CLONE_BUSY, CLONE_REWINDING, CLONE_ENDING, CLONE_STATES };

struct clone {
	TAILQ_ENTRY(clone) link;
	struct family *family;
	char name[NAME_SIZE];
	enum clone_state state;
	bool has_served;
	int64_t since; /* when it last got or lost a connection */
	int statm;
	struct control control;
	struct event *timer, *news;
	struct relay relay;
	struct tunnel tunnel;
};

/* Adds a VM that has just been forked to its family. The clone frees itself when that VM has ended. */
int clone_adopt(struct family *family, const char *name, pid_t pid, struct error *error);

/* It must be ready. Takes over `client`. */
void clone_serve(struct clone *clone, int client);

/* Ends it, unless it is busy. It is not freed before this returns. */
void clone_dismiss(struct clone *clone);
