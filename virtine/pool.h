/*
 * A virtine's idle instances. Each waits for the thread that ran it last, since before Linux 6.13 it takes
 * KVM longer to move a vCPU to another thread than to make a new VM. For any thread.
 */
#pragma once

#include "instance.h"

enum { POOL_MAX = 65536 };

struct pool;

/* In a child of fork(2) it is empty, as KVM lets no other process use a VM. NULL on a failure. */
struct pool *pool_create(unsigned int capacity);
void pool_destroy(struct pool *pool, unsigned int capacity);

/* That thread's latest; or else, if `or_any`, the one that has been idle longest; or NULL. */
struct instance *pool_take(struct pool *pool, pid_t thread, bool or_any);
/* If it is full, the instance that has been idle longest is destroyed. */
void pool_put(struct pool *pool, unsigned int capacity, struct instance *instance);
