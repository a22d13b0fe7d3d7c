/* The connections that wait for a clone, oldest first. */
#pragma once

#include <event2/event.h>

#include "metrics.h"
#include "settings.h"

struct waiter {
	int fd;
	int64_t since;
};

struct queue {
	const struct settings *settings;
	struct metrics *metrics;
	struct event *expiry, *shrunk;
	struct waiter *ring;
	long first, count;
};

/* `shrunk` is made active when a connection has waited too long. */
void queue_create(struct queue *queue, struct event_base *base, const struct settings *settings,
                  struct metrics *metrics, struct event *shrunk);

/* Takes over `fd`. It is reset at once if the queue is full, and later if it waits past the time limit. */
void queue_add(struct queue *queue, int fd);

/* The queue must not be empty. */
struct waiter queue_take(struct queue *queue);
