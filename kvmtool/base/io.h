/* Whole reads and writes at an offset. In this folder, what takes no struct error fails with -1 and errno. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum { SECTOR = 512 };

/* An open file, and the same with O_DIRECT or -1. What is not aligned for the second goes to the first. */
struct backing {
	int fd, direct;
};

/* `size` bytes of some buffers, starting `skip` bytes in. They span at most IOV_MAX parts. */
struct slice {
	const struct iovec *parts;
	size_t skip, size;
};

/* To read past the end is EIO. */
int io_read_slice(struct backing file, struct slice to, uint64_t at);
int io_write_slice(struct backing file, struct slice from, uint64_t at);
int io_read(int fd, void *to, size_t size, uint64_t at);
int io_write(int fd, const void *from, size_t size, uint64_t at);

enum erasure {
	ERASE_DISCARD,     /* frees the space; fails with EOPNOTSUPP if the file cannot */
	ERASE_ZERO_SPARSE, /* leaves zeros, and frees the space if it can */
	ERASE_ZERO,        /* leaves zeros, and keeps the space */
};

int io_erase(int fd, uint64_t at, uint64_t size, enum erasure how);

/* How many of these bytes, from the first on, are known to lie in a hole. */
uint64_t io_hole_size(int fd, uint64_t at, uint64_t size);

/* Opens the same file again, with a description that cannot write. It needs /proc. */
int io_reopen_for_reading(int fd);

/*
 * Calls fsync(2), fdatasync(2) or syncfs(2), which may take seconds. It lets go of `lock` meanwhile, unless
 * that is NULL.
 */
int io_sync(int (*call)(int), int fd, pthread_mutex_t *lock);

void backing_close(struct backing *file);
