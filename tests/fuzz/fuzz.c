#include "fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "leftovers.h"
#include "scratch.h"
#include "wrap.h"

static jmp_buf *on_exit_go_to;
static int exit_status;
static pid_t next_fork;

uint64_t input_number(struct feed *input, size_t size)
{
	struct feed field = input_take(input, size);
	uint64_t value = 0;

	memcpy(&value, field.bytes, field.size);
	return value;
}

struct feed input_take(struct feed *input, size_t size)
{
	struct feed part = { input->bytes, MIN(size, input->size) };

	input->bytes += part.size;
	input->size -= part.size;
	return part;
}

void fuzz_fail(const char *file, int line, const char *what)
{
	dprintf(STDERR_FILENO, "%s:%d: this does not hold: %s (errno %d)\n", file, line, what, errno);
	abort();
}

int fuzz_file(struct feed contents)
{
	int fd = memfd_create("input", MFD_CLOEXEC);

	require(pwrite(fd, contents.bytes, contents.size, 0) == (ssize_t)contents.size);
	return fd;
}

void fuzz_write_file(const char *path, const void *bytes, size_t size)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);

	require(fd >= 0 && write(fd, bytes, size) == (ssize_t)size);
	close(fd);
}

int fuzz_catch_exit(void (*part)(void *), void *argument)
{
	jmp_buf here, *outer = on_exit_go_to;

	on_exit_go_to = &here;
	if (!setjmp(here)) {
		part(argument);
		exit_status = -1;
	}
	on_exit_go_to = outer;
	return exit_status;
}

static void leave_input(int status)
{
	exit_status = status & 0xff;
	if (on_exit_go_to)
		longjmp(*on_exit_go_to, 1);
}

WRAP(void, exit, int status)
{
	leave_input(status);
	real_exit(status);
}

WRAP(void, _exit, int status)
{
	leave_input(status);
	real__exit(status);
}

bool fuzz_is_running(void)
{
	return on_exit_go_to;
}

void fuzz_set_next_fork(pid_t result)
{
	next_fork = result;
}

/* No input may start a process or signal one. */
WRAP(pid_t, fork, void)
{
	pid_t result = next_fork;

	next_fork = -1;
	errno = EAGAIN;
	return result;
}

WRAP(int, kill, pid_t pid, int signal)
{
	(void)pid, (void)signal;
	errno = ESRCH;
	return -1;
}

/* Nor reach the network: every socket is a Unix one. */
WRAP(int, socket, int family, int type, int protocol)
{
	(void)family, (void)protocol;
	return real_socket(AF_UNIX, type, 0);
}

/* The monitor names its sockets through a descriptor of $HOME/.lkvm, and the targets by relative paths. */
WRAP(int, connect, int fd, const struct sockaddr_un *to, socklen_t size)
{
	const char own[] = "/proc/self/fd/";

	if (to->sun_family != AF_UNIX)
		return real_connect(fd, &(struct sockaddr_un){ AF_UNIX, FUZZ_TCP_SERVER }, sizeof(*to));
	errno = ECONNREFUSED;
	if (!*to->sun_path || (*to->sun_path == '/' && strncmp(to->sun_path, own, strlen(own)) != 0))
		return -1;
	return real_connect(fd, to, size);
}

int fuzz_listen(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	copy_text(address.sun_path, path);
	require(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, SOMAXCONN) == 0);
	return fd;
}

int fuzz_connect(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	copy_text(address.sun_path, path);
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		fd_close(&fd);
	return fd;
}

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
	(void)argc, (void)argv;
	signal(SIGPIPE, SIG_IGN);
	/* libFuzzer has its own pointer to the first stream. */
	stdout = stderr = fopen("/dev/null", "we");
	scratch_create();
	leftovers_init();
	return 0;
}

static void run_target(void *input)
{
	fuzz_one(input);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	scratch_enter();
	next_fork = -1;
	leftovers_begin();
	fuzz_catch_exit(run_target, &(struct feed){ bytes, size });
	leftovers_take_back();
	scratch_leave();
	return 0;
}
