/*
 * Spins until the clock jumps, which means that the VM was paused, then at once draws from the kernel's
 * generator, and prints what it drew and where a new program's memory lies. Its priority keeps the kernel
 * from reseeding in between.
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

enum { JUMP_SECONDS = 3, UUID_SIZE = 36 };

static void print_layout(void)
{
	const char on_stack = 0;

	printf("%p/%p\n", (const void *)&on_stack,
	       mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

int main(int argc, char **argv)
{
	int uuids = open("/proc/sys/kernel/random/uuid", O_RDONLY);
	char uuid[UUID_SIZE + 1] = "";
	unsigned long long bytes;
	struct timespec last, now;

	if (argc > 1) {
		print_layout();
		return 0;
	}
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
	dprintf(STDOUT_FILENO, "drew %llx %s ", bytes, uuid);
	execl("/proc/self/exe", argv[0], "layout", NULL);
	err(1, "cannot start again");
}
