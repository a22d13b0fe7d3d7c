/*
 * One source for a native program and a WALI module.
 *
 *   calls getpid | write    prints the nanoseconds that 1,000 such calls take, at best
 *   calls NUMBER            prints its square
 */
#include <stdint.h>

#ifdef __wasm__
#define IMPORT(name) __attribute__((import_module("wali"), import_name(name)))
struct timespec {
	int64_t tv_sec, tv_nsec;
};
enum { CLOCK_MONOTONIC = 1, O_WRONLY = 1 };
IMPORT("SYS_getpid") int64_t getpid(void);
IMPORT("SYS_open") int64_t open(const char *, int, int);
IMPORT("SYS_write") int64_t write(int, const void *, unsigned);
IMPORT("SYS_clock_gettime") int64_t clock_gettime(int, struct timespec *);
IMPORT("__cl_copy_argv") int copy_argument(char *, int);
#else
#include <fcntl.h>
#include <time.h>
#include <unistd.h>
#endif

enum { CALLS = 1000, ROUNDS = 50 };

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* A call that fails gives 0. */
static int64_t time_calls(int writes)
{
	int sink = open("/dev/null", O_WRONLY, 0);
	int64_t best = INT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		int64_t start = now(), taken;

		for (int i = 0; i < CALLS; i++)
			if ((writes ? write(sink, "x", 1) : getpid()) <= 0)
				return 0;
		taken = now() - start;
		best = taken < best ? taken : best;
	}
	return best;
}

static int answer(const char *job)
{
	char text[24], *end = text + sizeof(text), *at = end;
	int64_t number = 0;

	for (; *job >= '0' && *job <= '9'; job++)
		number = number * 10 + *job - '0';
	number = *job ? time_calls(*job == 'w') : number * number;
	*--at = '\n';
	do
		*--at = '0' + number % 10;
	while (number /= 10);
	return write(1, at, end - at) < 0;
}

#ifdef __wasm__
void _start(void)
{
	static char job[4096];

	copy_argument(job, 1);
	answer(job);
}
#else
int main(int argc, char **argv)
{
	return argc == 2 ? answer(argv[1]) : 2;
}
#endif
