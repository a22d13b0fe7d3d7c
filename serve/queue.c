#include "queue.h"

#include <unistd.h>

#include "memory.h"
#include "timer.h"

struct waiter queue_take(struct queue *queue)
{
	struct waiter oldest = queue->ring[queue->first];

	queue->first = (queue->first + 1) % queue->settings->queue;
	queue->count--;
	return oldest;
}

static void expire(evutil_socket_t fd, short events, void *context)
{
	struct queue *queue = context;

	(void)fd, (void)events;
	while (queue->count) {
		int64_t left = queue->ring[queue->first].since + queue->settings->time_limit_ns - now_ns();

		if (left > 0) {
			timer_set(queue->expiry, left);
			return;
		}
		close(queue_take(queue).fd);
		queue->metrics->outcomes[OUTCOME_QUEUE_TIME_LIMIT]++;
		event_active(queue->shrunk, 0, 0);
	}
}

void queue_create(struct queue *queue, struct event_base *base, const struct settings *settings,
                  struct metrics *metrics, struct event *shrunk)
{
	*queue = (struct queue){ settings, metrics, must_have(evtimer_new(base, expire, queue)), shrunk,
		                 .ring = allocate((settings->queue + 1) * sizeof(*queue->ring)) };
}

void queue_add(struct queue *queue, int fd)
{
	if (queue->count == queue->settings->queue) {
		close(fd);
		queue->metrics->outcomes[OUTCOME_QUEUE_FULL]++;
		return;
	}
	queue->ring[(queue->first + queue->count) % queue->settings->queue] = (struct waiter){ fd, now_ns() };
	if (++queue->count == 1)
		timer_set(queue->expiry, queue->settings->time_limit_ns);
}
