/*
 * Linked into lkvm, this makes the host's disk slow to sync. The file $SLOW_SYNC has two bytes. While the
 * first is '1', each sync of a VM's waits, and sets the second to show that. A VM is a process with several
 * threads.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "../fuzz/wrap.h"

static volatile char *marks;

/* A confined VM could not open the file. */
__attribute__((constructor)) static void map_marks(void)
{
	int fd = open(getenv("SLOW_SYNC") ?: "", O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return;
	marks = mmap(NULL, 2, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
}

static void stall(void)
{
	while (marks && marks[0] == '1' && !__libc_single_threaded) {
		marks[1] = '1';
		poll(NULL, 0, 10);
	}
}

WRAP(int, fsync, int fd)
{
	stall();
	return real_fsync(fd);
}

WRAP(int, fdatasync, int fd)
{
	stall();
	return real_fdatasync(fd);
}
