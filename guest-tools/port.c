#include "port.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "../kvmtool/protocol/fork_port_abi.h"
#include "port_access.h"

enum { SEED_WORDS = 8 };

static int request(uint32_t what, uint32_t argument)
{
	int32_t answer;

	while ((answer = ports_ask(what, argument)) == -EAGAIN)
		continue;
	if (answer >= 0)
		return answer;
	errno = -answer;
	return -1;
}

int hyperfork_open_ports(void)
{
	if (ports_open() < 0)
		return -1;
	if (request(REQUEST_VERSION, 0) >> 16 == REQUEST_SIGNATURE)
		return 0;
	errno = ENODEV;
	return -1;
}

void hyperfork_close_ports(void)
{
	ports_close();
}

int hyperfork_generation(void)
{
	return request(REQUEST_GENERATION, 0);
}

size_t hyperfork_name(char *name, size_t size)
{
	size_t length = 0;

	for (int piece = 0; length + 1 < size; piece >>= 8) {
		if (length % NAME_PIECE == 0)
			piece = request(REQUEST_NAME, length);
		if (piece <= 0)
			break;
		name[length++] = (char)piece;
	}
	name[length] = '\0';
	return length;
}

void hyperfork_random(uint32_t *words, unsigned int count)
{
	ports_read_seed(words, count);
}

int hyperfork_date_low_bits(void)
{
	return request(REQUEST_DATE, 0);
}

int64_t hyperfork_date(void)
{
	int high, low;

	do {
		high = request(REQUEST_DATE, 1);
		low = hyperfork_date_low_bits();
	} while (high != request(REQUEST_DATE, 1));
	return high < 0 || low < 0 ? -1 : (int64_t)high << DATE_PIECE_BITS | low;
}

/* Console output that is still queued would be lost at the end, or printed again by every clone. */
static void drain_console(void)
{
	sigset_t stop, before;

	/* The terminal stops a background job that waits for it, unless this signal is blocked. */
	sigemptyset(&stop);
	sigaddset(&stop, SIGTTOU);
	sigprocmask(SIG_BLOCK, &stop, &before);
	TEMP_FAILURE_RETRY(tcdrain(STDOUT_FILENO));
	TEMP_FAILURE_RETRY(tcdrain(STDERR_FILENO));
	sigprocmask(SIG_SETMASK, &before, NULL);
}

/* Crediting the seed also readies a generator that was not ready, which RNDRESEEDCRNG requires. */
int hyperfork_reseed(int generator)
{
	struct {
		int bits, size;
		uint32_t words[SEED_WORDS];
	} seed = { .bits = sizeof(seed.words) * 8, .size = sizeof(seed.words) };

	hyperfork_random(seed.words, SEED_WORDS);
	if (ioctl(generator, RNDADDENTROPY, &seed) < 0)
		return -1;
	return ioctl(generator, RNDRESEEDCRNG);
}

/* For a request whose answer is positive in a copy of the VM, which must not draw what the others do. */
static int request_twins(uint32_t what, uint32_t argument)
{
	const int no_bits = 0;
	int generator, index;

	if (hyperfork_open_ports() < 0)
		return -1;
	generator = open("/dev/urandom", O_WRONLY | O_CLOEXEC);
	if (generator < 0)
		return -1;
	drain_console();
	/* A caller who may not reseed has to learn that before any clone exists. */
	index = ioctl(generator, RNDADDTOENTCNT, &no_bits);
	if (index == 0)
		index = request(what, argument);
	if (index > 0 && hyperfork_reseed(generator) < 0)
		index = -1;
	close(generator);
	return index;
}

int hyperfork_fork(unsigned int count)
{
	return request_twins(REQUEST_FORK, count);
}

int hyperfork_checkpoint(void)
{
	return request_twins(REQUEST_CHECKPOINT, 0);
}

int hyperfork_rewind(void)
{
	drain_console();
	return hyperfork_open_ports() < 0 ? -1 : request(REQUEST_REWIND, 0);
}

static int request_end(uint32_t what, uint32_t argument)
{
	drain_console();
	if (hyperfork_open_ports() < 0)
		return -1;
	if (request(REQUEST_NEEDS_SYNC, 0) > 0)
		sync();
	return request(what, argument);
}

int hyperfork_done(unsigned int status)
{
	return request_end(REQUEST_DONE, status);
}

int hyperfork_killed(unsigned int signal)
{
	return request_end(REQUEST_KILLED, signal);
}

int hyperfork_timer_reset(void)
{
	if (hyperfork_open_ports() < 0)
		return -1;
	ports_write_classic(CLASSIC_TIMER_RESET);
	return 0;
}

const char *hyperfork_strerror(int error)
{
	switch (error) {
	case EPERM:
		return "permission denied; run it as root";
	case ENODEV:
		return "this machine is not a HyperFork guest; start it with lkvm run";
	case ENOSYS:
		return PORTS_UNSUPPORTED;
	case ENOENT:
		return "/dev/urandom is missing; mount devtmpfs on /dev";
	case EDQUOT:
		return "too many live clones; end some, or raise --max-clones on the host";
	case EACCES:
		return "the host forbids it, with --no-guest-fork";
	case EIO:
		return "the host could not do it; lkvm logs there gives the cause";
	case ENOTRECOVERABLE:
		return "this VM may not rewind itself; use a clone made with lkvm fork --resettable";
	default:
		return strerror(error);
	}
}
