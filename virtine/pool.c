#include "pool.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

/* All zeroes is an empty pool with its lock free, which is what MADV_WIPEONFORK leaves a child. */
struct pool {
	pthread_mutex_t lock;
	unsigned int count;
	struct idle {
		pid_t thread;
		struct instance *instance;
	} idle[]; /* the oldest first */
};

static size_t size_for(unsigned int capacity)
{
	return sizeof(struct pool) + capacity * sizeof(struct idle);
}

struct pool *pool_create(unsigned int capacity)
{
	void *pool =
		mmap(NULL, size_for(capacity), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pool == MAP_FAILED)
		return NULL;
	if (madvise(pool, size_for(capacity), MADV_WIPEONFORK) == 0)
		return pool;
	munmap(pool, size_for(capacity));
	return NULL;
}

void pool_destroy(struct pool *pool, unsigned int capacity)
{
	while (pool->count)
		instance_destroy(pool->idle[--pool->count].instance);
	munmap(pool, size_for(capacity));
}

static struct instance *take_at(struct pool *pool, unsigned int index)
{
	struct instance *instance = pool->idle[index].instance;

	if (index < --pool->count)
		memmove(&pool->idle[index], &pool->idle[index + 1],
		        (pool->count - index) * sizeof(struct idle));
	return instance;
}

struct instance *pool_take(struct pool *pool, pid_t thread, bool or_any)
{
	struct instance *instance = NULL;

	pthread_mutex_lock(&pool->lock);
	for (unsigned int i = pool->count; i-- && !instance;)
		if (pool->idle[i].thread == thread)
			instance = take_at(pool, i);
	if (!instance && or_any && pool->count)
		instance = take_at(pool, 0);
	pthread_mutex_unlock(&pool->lock);
	return instance;
}

void pool_put(struct pool *pool, unsigned int capacity, struct instance *instance)
{
	struct instance *oldest;

	pthread_mutex_lock(&pool->lock);
	oldest = pool->count == capacity ? take_at(pool, 0) : NULL;
	pool->idle[pool->count++] = (struct idle){ instance->thread, instance };
	pthread_mutex_unlock(&pool->lock);
	if (oldest)
		instance_destroy(oldest);
}
