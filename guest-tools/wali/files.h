/* Calls on descriptors and clocks that are more than one system call, or not the same one on each
 * architecture. */
#pragma once

int open_flags_to_host(int flags);
int open_flags_to_module(int flags);

long call_openat(long *arguments);
long call_access(long *arguments);
long call_poll(long *arguments);
long call_select(long *arguments);
long call_clock_gettime(long *arguments);
