/* One boot of the image: its template, and as many clones as --concurrency asks for. */
#pragma once

#include "clone.h"
#include "preparer.h"

enum family_state {
	FAMILY_BOOTING,
	FAMILY_FILLING, /* any failure now is the image's */
	FAMILY_SERVING,
	FAMILY_RETIRED, /* its busy clones finish */
	FAMILY_ENDING,  /* the keeper ends what is left */
};

struct family {
	LIST_ENTRY(family) link;
	struct service *service;
	struct family_names names;
	enum family_state state;
	struct preparer preparer;
	struct event *report; /* from the preparer */
	struct event *keeper; /* watched only once it has been shut, for the end of the last VM */
	struct control template;
	TAILQ_HEAD(, clone) clones; /* the last to become ready comes first, since its caches are warm */

	bool forking;
	struct event *timer; /* bounds a fork, or else holds the next one back */
	int64_t rest_ns;
	unsigned int forks;
};

/* Adds a family to the service, which later gets service_take_family() or service_note_failed_boot(). */
struct family *family_boot(struct service *service, struct error *error);

/* It takes no more connections, and frees itself when its VMs have ended, but not before this returns. */
void family_retire(struct family *family);

/* Returns one in that state, or NULL. */
struct clone *family_find(const struct family *family, enum clone_state state);

/* Clones call these. `was_unused` says that the clone never got a connection. */
void family_note_ready(struct family *family, struct clone *clone);
void family_note_loss(struct family *family, bool was_unused, const struct error *error);
void family_advance(struct family *family);
