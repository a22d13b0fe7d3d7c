#include "date.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/timex.h>
#include <time.h>
#include <unistd.h>

#include "../../kvmtool/protocol/fork_port_abi.h"
#include "../port.h"
#include "cover.h"

#define BOOT_DATE_FILE RUNTIME_FOLDER "/booted"

/* A step backwards upsets programs, so a small error is left alone. */
enum { TOLERANCE_MS = 250, READING_MS = 100, READINGS = 10 };

static int64_t clock_ms(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Every request comes this way, so it takes one exit from the guest. An older monitor has no date to give. */
static bool may_have_moved(boot_date booted)
{
	const int low_bits = hyperfork_date_low_bits();
	const int64_t error = booted + clock_ms(CLOCK_BOOTTIME) - low_bits;

	return low_bits >= 0 && ((error + TOLERANCE_MS) & ((1 << DATE_PIECE_BITS) - 1)) > 2 * TOLERANCE_MS;
}

/* A reading that a pause or a busy host has held up is taken again. Returns 0 if all were. */
static boot_date read_boot_date(void)
{
	for (int i = 0; i < READINGS; i++) {
		const int64_t before = clock_ms(CLOCK_BOOTTIME), date = hyperfork_date();

		if (date > 0 && clock_ms(CLOCK_BOOTTIME) - before < READING_MS)
			return date - before;
	}
	return 0;
}

/* The kernel wants a fraction that is not negative. */
static void step(int64_t ms)
{
	const int64_t fraction = (ms % 1000 + 1000) % 1000;
	struct timex change = { .modes = ADJ_SETOFFSET, .time = { (ms - fraction) / 1000, fraction * 1000 } };

	if (adjtimex(&change) < 0)
		perror("hyperfork: cannot set the date");
}

void date_follow_host(boot_date *booted)
{
	boot_date hosts;
	int64_t lag;

	if (*booted && !may_have_moved(*booted))
		return;
	hosts = read_boot_date();
	if (!hosts || llabs(hosts - *booted) <= TOLERANCE_MS)
		return;
	/* There may be none, if the guest's own NTP client has seen to it. */
	lag = hosts - (clock_ms(CLOCK_REALTIME) - clock_ms(CLOCK_BOOTTIME));
	if (llabs(lag) > TOLERANCE_MS)
		step(*booted ? hosts - *booted : lag);
	*booted = hosts;
}

boot_date date_begin(void)
{
	int fd = open(BOOT_DATE_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	boot_date booted = 0;

	if (read(fd, &booted, sizeof(booted)) != sizeof(booted)) {
		date_follow_host(&booted);
		(void)!write(fd, &booted, sizeof(booted));
	}
	if (fd >= 0)
		close(fd);
	return booted;
}
