/*
 * Calls in which one argument says what the others are. A request that is not known here could hold a
 * pointer, so it gets the error that Linux gives for one that it does not know.
 */
#pragma once

long call_ioctl(long *arguments);
long call_fcntl(long *arguments);
long call_prctl(long *arguments);
long call_futex(long *arguments);
long call_socket(long *arguments);
long call_setsockopt(long *arguments);
long call_getsockopt(long *arguments);
