#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"

static int gather(struct slice slice, struct iovec parts[IOV_MAX])
{
	int count = 0;

	for (; slice.size; slice.parts++) {
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		size_t skipped = MIN(slice.skip, slice.parts->iov_len);
		size_t length = MIN(slice.size, slice.parts->iov_len - skipped);

		if (length)
			parts[count++] = (struct iovec){ (char *)slice.parts->iov_base + skipped, length };
		slice.skip -= skipped;
		slice.size -= length;
	}
	return count;
}

static int transfer(ssize_t (*move)(int, const struct iovec *, int, off_t), struct backing file,
                    struct slice slice, uint64_t at)
{
	while (slice.size) {
		struct iovec parts[IOV_MAX];
		int count = gather(slice, parts);
		ssize_t done =
			TEMP_FAILURE_RETRY(move(file.direct < 0 ? file.fd : file.direct, parts, count, at));

		if (done < 0 && errno == EINVAL && file.direct >= 0) {
			file.direct = -1;
			continue;
		}
		if (done == 0)
			errno = EIO;
		if (done <= 0)
			return -1;
		slice.skip += done;
		slice.size -= done;
		at += done;
	}
	return 0;
}

int io_read_slice(struct backing file, struct slice to, uint64_t at)
{
	return transfer(preadv, file, to, at);
}

int io_write_slice(struct backing file, struct slice from, uint64_t at)
{
	return transfer(pwritev, file, from, at);
}

int io_read(int fd, void *to, size_t size, uint64_t at)
{
	return io_read_slice((struct backing){ fd, -1 },
	                     (struct slice){ &(struct iovec){ to, size }, 0, size }, at);
}

int io_write(int fd, const void *from, size_t size, uint64_t at)
{
	return io_write_slice((struct backing){ fd, -1 },
	                      (struct slice){ &(struct iovec){ (void *)from, size }, 0, size }, at);
}

static int write_zeros(int fd, uint64_t at, uint64_t size)
{
	char zeros[4096] = { 0 };
	struct iovec parts[256];
	const uint64_t most = sizeof(zeros) * ARRAY_SIZE(parts);

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		parts[i] = (struct iovec){ zeros, sizeof(zeros) };
	for (uint64_t done = 0; done < size; done += most)
		if (io_write_slice((struct backing){ fd, -1 },
		                   (struct slice){ parts, 0, MIN(size - done, most) }, at + done) < 0)
			return -1;
	return 0;
}

int io_erase(int fd, uint64_t at, uint64_t size, enum erasure how)
{
	int mode = FALLOC_FL_KEEP_SIZE | (how == ERASE_ZERO ? FALLOC_FL_ZERO_RANGE : FALLOC_FL_PUNCH_HOLE);

	if (!size || TEMP_FAILURE_RETRY(fallocate(fd, mode, at, size)) == 0)
		return 0;
	/* A block device gives EINVAL for part of one of its blocks. */
	if (errno != EOPNOTSUPP && errno != EINVAL)
		return -1;
	errno = EOPNOTSUPP;
	return how == ERASE_DISCARD ? -1 : write_zeros(fd, at, size);
}

/* The family shares the offset that this moves, and never uses it. */
uint64_t io_hole_size(int fd, uint64_t at, uint64_t size)
{
	off_t data = lseek(fd, at, SEEK_DATA);

	if (data < 0)
		return errno == ENXIO ? size : 0;
	return MIN(size, (data - at) / SECTOR * SECTOR);
}

int io_reopen_for_reading(int fd)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	return open(path, O_RDONLY | O_CLOEXEC);
}

int io_sync(int (*call)(int), int fd, pthread_mutex_t *lock)
{
	int result;

	if (lock)
		pthread_mutex_unlock(lock);
	result = call(fd);
	if (lock)
		pthread_mutex_lock(lock);
	return result;
}

void backing_close(struct backing *file)
{
	fd_close(&file->fd);
	fd_close(&file->direct);
}
