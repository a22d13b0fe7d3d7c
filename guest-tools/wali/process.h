/* How a module's threads and processes begin and end. */
#pragma once

#include <stdnoreturn.h>

/* Runs the module that imports_resolve was given. */
noreturn void process_run(void);

long call_thread_spawn(long *arguments);
long call_set_tid_address(long *arguments);
long call_exit(long *arguments);
long call_fork(long *arguments);
long call_execve(long *arguments);
