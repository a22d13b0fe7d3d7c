/* All that a worker's command has started, whatever process group or session it has moved to. */
#pragma once

/* Makes this process the parent of those that are orphaned, which it then has to reap. */
void descendants_adopt(void);

/* Returns once each has been sent SIGKILL. */
void descendants_kill(void);
