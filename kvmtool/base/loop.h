/* The event loop. Its only kernel object is a wake-up counter, so a clone has next to nothing to rebuild. */
#pragma once

#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

enum { LOOP_MAX_WATCHES = 4096 };

struct watch;
typedef void watch_handler(void *context, struct watch *watch);

/* A watch with no events is not polled. Assigning to `events` takes effect at the next turn. */
struct watch {
	int fd;
	short events, revents;
	watch_handler *ready;
	void *context;
	TAILQ_ENTRY(watch) link;
	struct watch **polled; /* its place in the current turn, if any */
};

struct loop {
	TAILQ_HEAD(, watch) watches;
	pthread_mutex_t *lock; /* held for every call here, and by handlers */
	struct watch wake;
	bool waiting;
};

int loop_create(struct loop *loop, pthread_mutex_t *lock, struct error *error);

/* Watches `fd` for input. Each kind of owner has a limit of its own, and together they stay under ours. */
void loop_add(struct loop *loop, struct watch *watch, int fd, watch_handler *ready, void *context);

/* Watches a timer that expires once. Fails with errno set. */
int loop_add_timer(struct loop *loop, struct watch *watch, int64_t after_ns, watch_handler *ready,
                   void *context);

/* For any thread, as are loop_add() and loop_remove(). */
void loop_set_events(struct loop *loop, struct watch *watch, short events);

/* Closes the watch's descriptor too, unless the caller has taken it and left -1. */
void loop_remove(struct loop *loop, struct watch *watch);

/* Ends a wait that is under way, and so has the old watches. For another thread that has changed one. */
void loop_note_change(struct loop *loop);

/* Ends the current or next wait. For any thread. */
void loop_wake(struct loop *loop);

/* Waits without the lock, then runs with it the handlers of what is ready, oldest watch first. */
void loop_turn(struct loop *loop, int timeout_ms);
