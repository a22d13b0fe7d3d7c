#include "monitor/clone/update_buffer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "base/fd.h"

void update_buffer_make(struct update_buffer *buffer)
{
	void *bytes;

	if (buffer->bytes || (buffer->file = memfd_create("lkvm-update", MFD_CLOEXEC)) < 0)
		return;
	bytes = mmap(NULL, UPDATE_BUFFER_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, buffer->file, 0);
	if (bytes == MAP_FAILED) {
		close(buffer->file);
		return;
	}
	buffer->bytes = bytes;
	buffer->lease = -1;
	if (madvise(bytes, UPDATE_BUFFER_SIZE, MADV_DONTFORK) < 0 ||
	    ftruncate(buffer->file, UPDATE_BUFFER_SIZE) < 0 ||
	    madvise(bytes, UPDATE_BUFFER_SIZE, MADV_POPULATE_WRITE) < 0)
		update_buffer_free(buffer);
}

int update_buffer_lease(struct update_buffer *buffer)
{
	int ends[2];

	if (!buffer->bytes ||
	    (buffer->lease >= 0 && poll(&(struct pollfd){ .fd = buffer->lease }, 1, 0) <= 0))
		return -1;
	fd_close(&buffer->lease);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -1;
	buffer->lease = ends[0];
	return ends[1];
}

void update_buffer_free(struct update_buffer *buffer)
{
	if (!buffer->bytes)
		return;
	munmap(buffer->bytes, UPDATE_BUFFER_SIZE);
	close(buffer->file);
	fd_close(&buffer->lease);
	buffer->bytes = NULL;
}
