#include "relay.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "descendants.h"
#include "identity.h"
#include "spawn.h"

enum { DEATH_MS = 1000 };

/*
 * The worker sends this many frames with the top priority, so that they get out even if the command's next
 * step ends the VM. To keep it for longer would cost a frame for each write of a command that prints much.
 */
enum { URGENT_FRAMES = 16 };

enum { WATCH_CLIENT, WATCH_INPUT, WATCH_EXIT, WATCH_OUTPUT, WATCH_COUNT = WATCH_OUTPUT + 2 };

struct relay {
	struct command *command;
	int client; /* -1 once output goes to the console */
	const struct client *caller;
	bool client_is_silent, ended;
	bool cancelled; /* by a signal from the client; what the command leaves running is then killed */
	size_t frames;
	int usual_priority;

	struct frame *in;
	size_t in_size; /* with the header */
	const char *unfed;
	size_t unfed_size;

	size_t out_size, out_sent;
	struct {
		struct agent_header header;
		char bytes[CHUNK_SIZE];
	} out;
};

static void close_input(struct relay *relay)
{
	command_close_input(relay->command);
	relay->unfed_size = 0;
}

/* The frame's first `size` bytes are input. With none, the input ends. */
static void accept_input(struct relay *relay, size_t size)
{
	relay->unfed = relay->in->bytes;
	relay->unfed_size = command_accept_input(relay->command, relay->in->bytes, size);
}

static void feed(struct relay *relay)
{
	const size_t size = command_feed(relay->command, relay->unfed, relay->unfed_size);

	relay->unfed += size;
	relay->unfed_size -= size;
}

static void drop_client(struct relay *relay)
{
	close(relay->client);
	relay->client = -1;
	accept_input(relay, 0);
}

static void kill_and_drop_client(struct relay *relay)
{
	if (!relay->ended)
		command_kill(relay->command);
	drop_client(relay);
	for (int i = 0; i < 2; i++) {
		close(relay->command->outputs[i]);
		relay->command->outputs[i] = -1;
	}
	relay->out_size = relay->out_sent = 0;
}

static void lose_client(struct relay *relay)
{
	if (identity_postdates(relay->caller))
		drop_client(relay);
	else
		kill_and_drop_client(relay);
}

static void send_output(struct relay *relay, bool wait)
{
	while (relay->client >= 0 && relay->out_sent < relay->out_size) {
		ssize_t size = send(relay->client, (char *)&relay->out + relay->out_sent,
		                    relay->out_size - relay->out_sent, wait ? 0 : MSG_DONTWAIT);

		if (size >= 0)
			relay->out_sent += size;
		else if (errno == EAGAIN)
			return;
		else if (errno != EINTR)
			lose_client(relay);
	}
	relay->out_sent = MAX(relay->out_sent, sizeof(relay->out.header));
	if (relay->out_sent < relay->out_size)
		write_all(STDOUT_FILENO, (char *)&relay->out + relay->out_sent,
		          relay->out_size - relay->out_sent);
	relay->out_size = relay->out_sent = 0;
}

static size_t take_output(struct relay *relay, int stream, bool wait)
{
	int *fd = &relay->command->outputs[stream];
	ssize_t size = *fd < 0 ? 0 : read(*fd, relay->out.bytes, sizeof(relay->out.bytes));

	if (size > 0) {
		relay->out.header = (struct agent_header){ stream ? AGENT_STDERR : AGENT_DATA, size };
		relay->out_size = sizeof(relay->out.header) + size;
		send_output(relay, wait);
		if (++relay->frames == URGENT_FRAMES)
			setpriority(PRIO_PROCESS, 0, relay->usual_priority);
	} else if (*fd >= 0 && (size == 0 || errno != EAGAIN)) {
		close(*fd);
		*fd = -1;
	}
	return MAX(size, 0);
}

/* Returns false for a frame that has no place here. */
static bool obey(struct relay *relay)
{
	const struct agent_header *header = &relay->in->header;
	uint32_t number;

	if (header->type == AGENT_DATA) {
		accept_input(relay, header->size);
		if (relay->unfed_size)
			feed(relay);
	} else if (header->type == AGENT_SIGNAL && header->size == sizeof(number)) {
		memcpy(&number, relay->in->bytes, sizeof(number));
		relay->cancelled |=
			number == SIGINT || number == SIGQUIT || number == SIGTERM || number == SIGKILL;
		if (number == SIGKILL)
			command_kill(relay->command);
		return number < NSIG && (kill(-relay->command->pid, (int)number) == 0 || errno != EINVAL);
	} else if (header->type == AGENT_RESIZE && header->size == 2 * sizeof(uint16_t)) {
		command_resize(relay->command, relay->in->bytes);
	} else {
		return false;
	}
	return true;
}

static void refuse_frame(struct relay *relay)
{
	command_kill(relay->command);
	send_output(relay, true);
	if (relay->client < 0)
		return;
	frame_send_error(relay->client, EPROTO,
	                 "a running command cannot take this frame of type %u and %u bytes",
	                 relay->in->header.type, relay->in->header.size);
	kill_and_drop_client(relay);
}

static void take_input(struct relay *relay)
{
	const int received = frame_receive_part(relay->client, relay->in, &relay->in_size);

	if (received > 0 ? !obey(relay) : received < 0 && errno == EMSGSIZE) {
		refuse_frame(relay);
	} else if (received < 0) {
		relay->client_is_silent = true;
		if (client_is_gone(relay->client))
			lose_client(relay);
		else
			accept_input(relay, 0);
	}
}

static bool has_children(void)
{
	return waitid(P_ALL, 0, &(siginfo_t){ 0 }, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* A process in an uninterruptible wait may take any time to die, so this wait is bounded. */
static void kill_leftovers(const struct command *command)
{
	descendants_kill();
	do
		command_reap(command);
	while (has_children() && poll(&(struct pollfd){ command->exits, POLLIN, 0 }, 1, DEATH_MS) > 0);
}

static void take_exit(struct relay *relay)
{
	const int status = command_reap(relay->command);

	if (status < 0 || relay->ended)
		return;
	relay->ended = true;
	if (relay->cancelled)
		kill_leftovers(relay->command);
	send_output(relay, true);
	for (int stream = 0; stream < 2; stream++)
		for (size_t total = 0, size = 1; size && total < LAST_OUTPUT_SIZE; total += size)
			size = take_output(relay, stream, true);
	if (relay->client >= 0) {
		frame_send_done(relay->client, exit_status(status));
		drop_client(relay);
	}
	close_input(relay);
}

static void take_turn(struct relay *relay)
{
	const struct command *command = relay->command;
	const bool listening = !relay->client_is_silent && !relay->unfed_size;
	const short client_events = (short)((listening ? POLLIN : 0) | (relay->out_size ? POLLOUT : 0));
	struct pollfd watches[WATCH_COUNT] = {
		[WATCH_CLIENT] = { relay->client, client_events, 0 },
		[WATCH_INPUT] = { relay->unfed_size ? command->input : -1, POLLOUT, 0 },
		[WATCH_EXIT] = { command->exits, POLLIN, 0 },
		[WATCH_OUTPUT] = { relay->out_size ? -1 : command->outputs[0], POLLIN, 0 },
		[WATCH_OUTPUT + 1] = { relay->out_size ? -1 : command->outputs[1], POLLIN, 0 },
	};

	poll(watches, WATCH_COUNT, listening || relay->client < 0 ? -1 : PROBE_MS);
	if (listening && watches[WATCH_CLIENT].revents & ~POLLOUT)
		take_input(relay);
	else if (!listening && relay->client >= 0 && client_is_gone(relay->client))
		lose_client(relay);
	if (watches[WATCH_INPUT].revents & POLLHUP)
		close_input(relay);
	if (watches[WATCH_INPUT].revents && relay->unfed_size)
		feed(relay);
	send_output(relay, false);
	/* The second stream may not wait for ever behind a flood on the first. */
	for (int i = 0, first = relay->out.header.type == AGENT_DATA; i < 2; i++)
		if (watches[WATCH_OUTPUT + (i ^ first)].revents && !relay->out_size)
			take_output(relay, i ^ first, false);
	if (watches[WATCH_EXIT].revents)
		take_exit(relay);
}

void relay(const struct client *client, struct command *command, struct frame *buffer)
{
	struct relay *relay = calloc(1, sizeof(*relay));

	if (!relay) {
		command_kill(command);
		worker_fail(client->fd, ENOMEM, "cannot follow the command");
	}
	relay->command = command;
	relay->client = client->fd;
	relay->caller = client;
	relay->in = buffer;
	relay->usual_priority = getpriority(PRIO_PROCESS, 0);
	setpriority(PRIO_PROCESS, 0, PRIO_MIN);
	while (!relay->ended || command->outputs[0] >= 0 || command->outputs[1] >= 0)
		take_turn(relay);
	free(relay);
}
