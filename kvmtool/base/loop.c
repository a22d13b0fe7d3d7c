#include "base/loop.h"

#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/fd.h"
#include "base/util.h"

static void clear_wake(void *context, struct watch *watch)
{
	eventfd_t count;

	(void)context;
	eventfd_read(watch->fd, &count);
}

int loop_create(struct loop *loop, pthread_mutex_t *lock, struct error *error)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return fail_errno(error, "cannot make the event loop");
	TAILQ_INIT(&loop->watches);
	loop->lock = lock;
	loop->waiting = false;
	loop_add(loop, &loop->wake, fd, clear_wake, NULL);
	return 0;
}

void loop_note_change(struct loop *loop)
{
	if (loop->waiting)
		loop_wake(loop);
	loop->waiting = false;
}

void loop_set_events(struct loop *loop, struct watch *watch, short events)
{
	if (events & ~watch->events)
		loop_note_change(loop);
	watch->events = events;
}

void loop_add(struct loop *loop, struct watch *watch, int fd, watch_handler *ready, void *context)
{
	*watch = (struct watch){ .fd = fd, .events = POLLIN, .ready = ready, .context = context };
	TAILQ_INSERT_TAIL(&loop->watches, watch, link);
	loop_note_change(loop);
}

int loop_add_timer(struct loop *loop, struct watch *watch, int64_t after_ns, watch_handler *ready,
                   void *context)
{
	const struct itimerspec due = { .it_value = { after_ns / NS_PER_SECOND, after_ns % NS_PER_SECOND } };
	int timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);

	if (timer < 0 || timerfd_settime(timer, 0, &due, NULL) < 0) {
		fd_close(&timer);
		return -1;
	}
	loop_add(loop, watch, timer, ready, context);
	return 0;
}

void loop_remove(struct loop *loop, struct watch *watch)
{
	TAILQ_REMOVE(&loop->watches, watch, link);
	if (watch->polled)
		*watch->polled = NULL;
	fd_close(&watch->fd);
	loop_note_change(loop);
}

void loop_wake(struct loop *loop)
{
	eventfd_write(loop->wake.fd, 1);
}

void loop_turn(struct loop *loop, int timeout_ms)
{
	struct watch *polled[LOOP_MAX_WATCHES], *watch;
	struct pollfd fds[LOOP_MAX_WATCHES];
	size_t count = 0;

	TAILQ_FOREACH (watch, &loop->watches, link) {
		if (!watch->events || count == LOOP_MAX_WATCHES)
			continue;
		fds[count] = (struct pollfd){ watch->fd, watch->events, 0 };
		polled[count] = watch;
		watch->polled = &polled[count++];
	}
	loop->waiting = true;
	pthread_mutex_unlock(loop->lock);
	poll(fds, count, timeout_ms);
	pthread_mutex_lock(loop->lock);
	loop->waiting = false;
	for (size_t i = 0; i < count; i++) {
		if (!polled[i])
			continue;
		polled[i]->polled = NULL;
		polled[i]->revents = fds[i].revents;
		if (fds[i].revents)
			polled[i]->ready(polled[i]->context, polled[i]);
	}
}
