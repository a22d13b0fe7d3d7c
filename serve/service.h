/* The server as a whole: it accepts connections, decides which family gets them, and obeys signals. */
#pragma once

#include <event2/listener.h>

#include "family.h"
#include "queue.h"
#include "records.h"

struct service {
	struct settings settings;
	struct event_base *base;
	int home;
	struct evconnlistener *listener;
	struct queue queue;
	struct metrics metrics;
	struct records records;

	LIST_HEAD(, family) families;
	struct family *current, *next; /* the one that serves and the one that boots; either may be NULL */
	unsigned int boots;
	struct event *review, *reboot;
	bool draining;
	int status;
};

/* The settings must be parsed. Returns the exit status once every VM has ended. */
int service_run(struct service *service);

/* Has the service look, later in this turn of the loop, at what can now be done. */
void service_advance(struct service *service);

/* One of these is called for `service->next`. */
void service_take_family(struct service *service, struct family *family);
void service_note_failed_boot(struct service *service, const struct error *error);
