/*
 * The soak's guest. A thread on each vCPU sleeps from tick to tick: one writes RAM and the disk, and the
 * other sends a status to the host, which replies with this VM's challenge.
 *
 * A new clone is sent nothing. It speaks only once the timers that it inherited have woken both threads.
 *
 *   soak ADDRESS PORT TICK_MS
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../../guest-tools/port.h"

enum { CPUS = 2, DISK_CPU = 0, NETWORK_CPU = 1, NAME_SIZE = 16, PAGE = 4096, REST_US = 5000000 };

/* Round N goes to slot N % RING, which is a page of RAM and a sector. One more slot holds the last challenge.
 */
enum { RING = 8, MAILBOX = RING, SLOTS = RING + 1, SECTOR = 512, WORDS = SECTOR / sizeof(uint64_t) };

/* clones.py knows this layout, and how an answer is made. */
struct status {
	char name[NAME_SIZE];
	uint64_t answer, rounds, replies;
};

struct guest {
	_Alignas(PAGE) uint64_t ram[SLOTS][PAGE / sizeof(uint64_t)];
	_Alignas(PAGE) uint64_t sectors[SLOTS][WORDS];
	pthread_mutex_t lock;
	int disk, host;
	useconds_t tick_us;
	int generations[CPUS]; /* as each thread last woke */
	int64_t last_time;
	uint64_t challenge;
	struct status status;
};

struct ticker {
	struct guest *guest;
	int cpu;
};

static void store(struct guest *guest, int slot, uint64_t value)
{
	for (size_t word = 0; word < WORDS; word++)
		guest->ram[slot][word] = value + word;
	if (pwrite(guest->disk, guest->ram[slot], SECTOR, (off_t)slot * SECTOR) != SECTOR)
		err(1, "cannot write sector %d", slot);
}

static void check(const char *where, int slot, const uint64_t *words, uint64_t value)
{
	for (size_t word = 0; word < WORDS; word++)
		if (words[word] != value + word)
			errx(1, "slot %d of %s has %lu in place of %lu", slot, where, words[word],
			     value + word);
}

static void check_all(struct guest *guest)
{
	const uint64_t rounds = guest->status.rounds;

	if (pread(guest->disk, guest->sectors, sizeof(guest->sectors), 0) != sizeof(guest->sectors))
		err(1, "cannot read the disk");
	for (int slot = 0; slot < SLOTS; slot++) {
		uint64_t value = slot == MAILBOX ? guest->challenge : rounds - 1 - (rounds - 1 - slot) % RING;

		check("RAM", slot, guest->ram[slot], value);
		check("the disk", slot, guest->sectors[slot], value);
	}
}

static void write_round(struct guest *guest)
{
	store(guest, (int)(guest->status.rounds % RING), guest->status.rounds);
	guest->status.rounds++;
}

/* The next tick sends it again, so a lost one costs only time. */
static void send_status(const struct guest *guest)
{
	send(guest->host, &guest->status, sizeof(guest->status), 0);
}

static void check_clock(struct guest *guest)
{
	struct timespec now;
	int64_t time;

	clock_gettime(CLOCK_MONOTONIC, &now);
	time = now.tv_sec * 1000000000LL + now.tv_nsec;
	if (time < guest->last_time)
		errx(1, "the clock went back by %ld ns", guest->last_time - time);
	guest->last_time = time;
}

static void tick(struct guest *guest, int cpu, int generation)
{
	const int before = guest->generations[cpu];

	check_clock(guest);
	guest->generations[cpu] = generation;
	if (cpu == DISK_CPU)
		write_round(guest);
	if (generation != guest->generations[!cpu])
		return;
	if (generation != before) {
		memset(guest->status.name, 0, NAME_SIZE);
		hyperfork_name(guest->status.name, NAME_SIZE);
	}
	if (generation != before || cpu == NETWORK_CPU)
		send_status(guest);
}

static void *keep_ticking(void *argument)
{
	const struct ticker *ticker = argument;
	struct guest *guest = ticker->guest;
	cpu_set_t only = { 0 };

	CPU_SET(ticker->cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only) < 0 || hyperfork_open_ports() < 0)
		err(1, "cannot set up on vCPU %d", ticker->cpu);
	for (int generation = 0, before = 0;;) {
		/* The source's clones end within this rest, and so cost one tick each even on a slow host. */
		usleep(generation && !before ? REST_US : guest->tick_us);
		before = generation;
		generation = hyperfork_generation();
		pthread_mutex_lock(&guest->lock);
		tick(guest, ticker->cpu, generation);
		pthread_mutex_unlock(&guest->lock);
	}
}

/* By now a clone has written a round of its own. A relative's write that got through shows in the mailbox. */
static void answer(struct guest *guest, uint64_t challenge)
{
	check_all(guest);
	guest->challenge = challenge;
	store(guest, MAILBOX, challenge);
	guest->status.answer = guest->status.answer * 6364136223846793005 + challenge;
	send_status(guest);
}

static void obey_host(struct guest *guest)
{
	for (;;) {
		uint64_t challenge;

		if (recv(guest->host, &challenge, sizeof(challenge), 0) != sizeof(challenge))
			err(1, "cannot hear the host");
		pthread_mutex_lock(&guest->lock);
		guest->status.replies++;
		if (challenge != guest->challenge)
			answer(guest, challenge);
		pthread_mutex_unlock(&guest->lock);
	}
}

int main(int argc, char **argv)
{
	struct guest guest = { .lock = PTHREAD_MUTEX_INITIALIZER, .generations = { -1, -1 } };
	struct sockaddr_in host = { .sin_family = AF_INET };
	struct ticker tickers[CPUS];

	if (argc != 4 || inet_pton(AF_INET, argv[1], &host.sin_addr) != 1)
		errx(2, "usage: soak ADDRESS PORT TICK_MS");
	host.sin_port = htons(atoi(argv[2]));
	guest.tick_us = atoi(argv[3]) * 1000;
	guest.host = socket(AF_INET, SOCK_DGRAM, 0);
	guest.disk = open("/dev/vda", O_RDWR | O_DIRECT);
	if (guest.disk < 0 || connect(guest.host, &host, sizeof(host)) < 0)
		err(1, "cannot reach the disk or the host");
	store(&guest, MAILBOX, 0);
	while (guest.status.rounds < RING)
		write_round(&guest);
	for (int cpu = 0; cpu < CPUS; cpu++) {
		pthread_t thread;

		tickers[cpu] = (struct ticker){ &guest, cpu };
		errno = pthread_create(&thread, NULL, keep_ticking, &tickers[cpu]);
		if (errno)
			err(1, "cannot start a thread");
	}
	obey_host(&guest);
}
