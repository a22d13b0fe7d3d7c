/* Does for a static executable what execve(2) does. */
#pragma once

#include "linux/process.h"

/*
 * Makes the space and the task of a process that has begun its first call. A failure ends that call.
 * The two lists end with NULL.
 */
void loader_load(struct process *process, int file, const char *const *arguments,
                 const char *const *environment);
