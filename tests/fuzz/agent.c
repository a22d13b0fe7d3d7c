/*
 * The agent's protocol, at either end. An input is a byte that picks the reader, then frames: a type and a
 * piece, which for the type RAW goes as it is, with no header. No program is run.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "../../guest-tools/agent/descendants.h"
#include "../../guest-tools/agent/server.h"
#include "../../guest-tools/agent/spawn.h"
#include "../../guest-tools/agent/worker.h"
#include "base/util.h"
#include "canary.h"
#include "client/cp.h"
#include "client/exec_streams.h"
#include "family/home.h"
#include "fuzz.h"
#include "wrap.h"

enum reader { AGENT, COPY_OUT, COPY_OUT_CONTENTS, COPY_OUT_FOLDER, COPY_IN, EXEC, READERS };
enum { RAW = 255, FRAMES_MAX = 200, STREAM_MAX = 1 << 16 };

static int connection, tcp_server;
static int command_end; /* a byte written here ends the command */
static bool is_clone, command_runs;

/* The agent trusts its client with the whole guest, so here each path has to stay in the current folder. */
static void keep_paths_inside(char *bytes, size_t size)
{
	for (size_t i = 1; i < size; i++)
		if ((bytes[i] == '/' && (bytes[i - 1] < 'a' || bytes[i - 1] > 'z')) ||
		    (bytes[i] == '.' && bytes[i - 1] == '.'))
			bytes[i] = '_';
}

static void send_frames(int socket, struct feed *input, bool to_agent)
{
	static char stream[STREAM_MAX];
	char *end = stream;

	input->size = MIN(input->size, STREAM_MAX - FRAMES_MAX * sizeof(struct agent_header));
	for (int frames = 0; input->size && frames < FRAMES_MAX; frames++) {
		uint8_t type = input8(input);
		struct feed payload = input_piece(input);

		if (type != RAW)
			end = mempcpy(end, &(struct agent_header){ type, payload.size },
			              sizeof(struct agent_header));
		end = mempcpy(end, payload.bytes, payload.size);
	}
	if (to_agent)
		keep_paths_inside(stream, end - stream);
	require(send(socket, stream, end - stream, 0) == end - stream && shutdown(socket, SHUT_WR) == 0);
}

pid_t worker_fork(int keep)
{
	(void)keep;
	return 0;
}

void identity_renew(struct identity *identity)
{
	(void)identity;
}

bool identity_postdates(const struct client *client)
{
	(void)client;
	return is_clone;
}

void date_follow_host(boot_date *booted)
{
	(void)booted;
}

void descendants_adopt(void)
{
}

void descendants_kill(void)
{
}

STAND_IN(void, sync, void)
{
}

/* The command prints its name on both streams, never reads, and ends once the agent has nothing to do. */
pid_t spawn(char *const argv[], const int streams[3], const char *terminal, const struct account *account)
{
	(void)account;
	require(!terminal);
	errno = ENOENT;
	if (!*argv[0])
		return -1;
	(void)fcntl(streams[STDIN_FILENO], F_DUPFD_CLOEXEC, 0);
	for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
		(void)!write(streams[stream], argv[0], strlen(argv[0]));
	command_runs = true;
	return INT32_MAX;
}

int exit_status(int wait_status)
{
	return wait_status;
}

WRAP(int, signalfd, int fd, const sigset_t *set, int flags)
{
	int ends[2];

	(void)fd, (void)set;
	require(pipe2(ends, flags) == 0);
	command_end = ends[1];
	return ends[0];
}

WRAP(pid_t, waitpid, pid_t pid, int *status, int options)
{
	const bool was_running = command_runs;

	(void)pid, (void)options;
	*status = 0;
	command_runs = false;
	return was_running ? INT32_MAX : -1;
}

static bool answer_tunnel(void)
{
	int fd = accept(tcp_server, NULL, NULL);

	return fd >= 0 && write(fd, "reply", 5) > 0 && shutdown(fd, SHUT_WR) == 0;
}

/* Whenever the agent would wait, its peers do the next thing that they have to do. */
WRAP(int, poll, struct pollfd *fds, nfds_t count, int timeout_ms)
{
	int ready = real_poll(fds, count, 0);

	(void)timeout_ms;
	if (ready || answer_tunnel())
		return ready;
	if (write(command_end, "", 1) < 0)
		_exit(0);
	command_end = -1;
	return 0;
}

WRAP(ssize_t, write, int fd, const void *bytes, size_t size)
{
	return fd == STDOUT_FILENO || fd == STDERR_FILENO ? (ssize_t)size : real_write(fd, bytes, size);
}

WRAP(int, setenv, const char *name, const char *value, int overwrite)
{
	return fuzz_is_running() ? 0 : real_setenv(name, value, overwrite);
}

WRAP(int, posix_openpt, int flags)
{
	(void)flags;
	errno = ENOENT;
	return -1;
}

/* `lkvm exec` reads in a thread, which here runs to its end at once. */
WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument)
{
	if (!fuzz_is_running())
		return real_pthread_create(thread, how, run, argument);
	run(argument);
	return 0;
}

WRAP(int, pthread_kill, pthread_t thread, int signal)
{
	(void)thread, (void)signal;
	return 0;
}

STAND_IN(int, home_connect, int home, const char *name, const char *suffix)
{
	(void)home, (void)name, (void)suffix;
	return connection;
}

static void run_agent(struct feed *input)
{
	int listener = fuzz_listen("agent");

	fuzz_listen("place/program");
	tcp_server = is_clone ? -1 : fuzz_listen("place/" FUZZ_TCP_SERVER);
	connection = fuzz_connect("agent");
	send_frames(connection, input, true);
	require(chdir("place") == 0);
	server_run(-1, listener, &(struct identity){ .lasting = &(struct lasting_state){ .generation = 0 } },
	           &(struct workplace){ .journals = "absent/journals" });
}

static int run_client(enum reader reader, struct feed *input, struct error *error)
{
	struct agent agent = { .name = "vm", .deadline = AGENT_NO_DEADLINE };
	const struct destination destination = {
		.folder = open(reader == COPY_OUT_CONTENTS ? "place" : "place/folder", O_PATH | O_CLOEXEC),
		.name = reader == COPY_OUT_CONTENTS ? "" : "new",
		.shown = "place",
		.needs_folder = reader == COPY_OUT_FOLDER,
	};
	struct streams_outcome outcome;
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
	connection = ends[0];
	send_frames(ends[1], input, false);
	if (agent_open(&agent, -1, AGENT_PING, "", 0, error) < 0)
		return -1;
	if (reader != EXEC)
		return reader == COPY_IN ? cp_send(&agent, "place", error)
		                         : cp_receive(&agent, &destination, error);
	outcome = streams_run(&agent, &(struct streams_config){ .deadline = AGENT_NO_DEADLINE });
	*error = outcome.error;
	require(outcome.status >= 0 && outcome.status <= UINT8_MAX);
	return outcome.end == STREAMS_DONE ? 0 : -1;
}

void fuzz_one(struct feed *input)
{
	uint8_t choice = input8(input);
	enum reader reader = (choice & 0x7f) % READERS;
	struct canary outside, top;
	struct error error = { 0 };

	command_end = tcp_server = -1;
	is_clone = choice & 0x80;
	require(mkdir("place", 0755) == 0 && mkdir("place/folder", 0755) == 0 &&
	        symlink("file", "place/link") == 0);
	fuzz_write_file("place/file", "text", 4);
	if (reader == AGENT)
		run_agent(input);
	require(symlink("../outside", "place/out") == 0);
	canary_plant(&outside, "outside");
	canary_plant(&top, ".");
	if (run_client(reader, input, &error) < 0)
		require(*error.text);
	require(canary_is_intact(&outside) && canary_is_intact(&top));
}
