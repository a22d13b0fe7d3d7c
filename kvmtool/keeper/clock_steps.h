/* Inside the keeper: tells the guests' agents when the host's date has jumped, as after a suspend. */
#pragma once

#include "keeper/members.h"

/* Returns a descriptor that becomes readable at each step, or -1 with errno set. */
int clock_steps_watch(void);

/* Takes the step from that descriptor, and leaves the telling to a child. */
void clock_steps_announce(const struct keeper *keeper, int watch);
