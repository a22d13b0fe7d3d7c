/*
 * Spins until the clock jumps, which means that the VM was paused, then at once draws from the kernel's
 * generator and prints what it drew. Its priority keeps the kernel from reseeding in between.
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/random.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { JUMP_SECONDS = 3, UUID_SIZE = 36 };

int main(void)
{
	int uuids = open("/proc/sys/kernel/random/uuid", O_RDONLY);
	char uuid[UUID_SIZE + 1] = "";
	unsigned long long bytes;
	struct timespec last, now;

	if (getrandom(&bytes, sizeof(bytes), 0) < 0 ||
	    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 99 }) < 0)
		err(1, "cannot prepare");
	clock_gettime(CLOCK_MONOTONIC, &now);
	puts("working");
	tcdrain(STDOUT_FILENO);
	do {
		last = now;
		clock_gettime(CLOCK_MONOTONIC, &now);
	} while (now.tv_sec - last.tv_sec < JUMP_SECONDS);
	if (getrandom(&bytes, sizeof(bytes), 0) < 0 || read(uuids, uuid, UUID_SIZE) != UUID_SIZE)
		err(1, "cannot draw");
	printf("drew %llx %s\n", bytes, uuid);
	return 0;
}
