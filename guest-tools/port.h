/* The guest's side of the monitor's ports. All calls need root, and fail with -1 and errno. */
#pragma once

/*
 * Makes `count` clones. Returns 0 in the source once all of them run, and 1 to `count` in the clones,
 * whose kernel generators are reseeded by then. On failure no clone exists.
 */
int hyperfork_fork(unsigned int count);

/* Ends this VM with a status from 0 to 255. Returns only on failure. */
int hyperfork_done(unsigned int status);

/* Has the monitor print a `Counter` line and restart its timer. */
int hyperfork_timer_reset(void);

/* Explains an errno value left by the calls above. */
const char *hyperfork_strerror(int error);
