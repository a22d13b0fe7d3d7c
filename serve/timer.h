#pragma once

#include <event2/event.h>

#include "base/util.h"

/* Replaces any earlier setting. */
static inline void timer_set(struct event *timer, int64_t ns)
{
	evtimer_add(timer, (&(struct timeval){ ns / NS_PER_SECOND, ns % NS_PER_SECOND / 1000 }));
}
