/* The folder in which inputs run. It is made in $TMPDIR, and removed at the exit. */
#pragma once

/* Where the host has Landlock, nothing can be written from now on but that folder and the current one. */
void scratch_create(void);

void scratch_enter(void);

/* Empties it, and goes back to where libFuzzer expects to be. */
void scratch_leave(void);
