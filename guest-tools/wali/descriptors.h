/*
 * Keeps modules from files such as /proc/self/mem, whose offsets are addresses. Opening one fails, but
 * another thread could use or copy its descriptor before that is closed. So a call that could lead as far as
 * the runtime's addresses checks its file too, and no call can put another file under that number meanwhile.
 */
#pragma once

#include <pthread.h>

/* Until the result is unlocked, no call closes that descriptor or puts another file under its number. */
pthread_mutex_t *descriptor_lock(long file);
/* Takes the result of an open. */
long descriptor_admit(long file);
void descriptors_after_fork(void);

long call_close(long *arguments);
long call_dup2(long *arguments);
long call_dup3(long *arguments);
long call_lseek(long *arguments);
long call_pread64(long *arguments);
long call_pwrite64(long *arguments);
long call_preadv(long *arguments);
long call_pwritev(long *arguments);
