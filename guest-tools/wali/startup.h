/* What a module's C library asks for as it starts: its arguments, and the name of a file with its
 * environment. */
#pragma once

#include <stdbool.h>

/* Without a file, the module gets this process's environment. */
void startup_prepare(char **arguments, const char *environment_file);

/* That file is not on any disk, so open and access ask here. `path` is a result of memory_string. */
bool startup_names_environment(long path);
long startup_open_environment(void);

long call_get_argc(long *arguments);
long call_get_argv_len(long *arguments);
long call_copy_argv(long *arguments);
long call_get_init_envfile(long *arguments);
