#include "client/migrate_link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"

/* More than can be buffered between us and the receiver: ssh holds 2 MiB, and TCP up to 10. */
#define MOST_BYTES_IN_FLIGHT (16 * MIB)
#define PIPE_BYTES (256 * KIB)
#define ERROR_REPORT_NS (2 * NS_PER_SECOND)
#define SHORTEST_NAP_NS INT64_C(50000)
#define LONGEST_NAP_NS INT64_C(10000000)

static int start_command(struct link *link, char *const *command, struct error *error)
{
	posix_spawn_file_actions_t actions;
	int to[2], from[2];

	if (pipe2(to, O_CLOEXEC) < 0 || pipe2(from, O_CLOEXEC) < 0)
		return fail_errno(error, "cannot make a pipe to %s", *command);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, to[0], STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, from[1], STDOUT_FILENO);
	errno = posix_spawnp(&link->command, *command, &actions, NULL, command, environ);
	if (errno)
		return fail_errno(error, "cannot run '%s'", *command);
	posix_spawn_file_actions_destroy(&actions);
	close(to[0]);
	close(from[1]);
	link->out = to[1];
	link->answers = from[0];
	return 0;
}

int link_open(struct link *link, char *const *command, struct error *error)
{
	struct stat out;

	link->out = STDOUT_FILENO;
	link->command = link->answers = -1;
	if (*command && start_command(link, command, error) < 0)
		return -1;
	if (fstat(link->out, &out) < 0 ||
	    !(S_ISFIFO(out.st_mode) || S_ISSOCK(out.st_mode) || S_ISREG(out.st_mode)))
		return fail(
			error,
			"stdout is %s, where the VM would be lost; pipe it to lkvm restore -, or give a command",
			isatty(link->out) ? "a terminal" : "a device");
	if (S_ISREG(out.st_mode) && out.st_size)
		return fail(
			error,
			"stdout is a file that is not empty, where the VM could not be found again; use > FILE");
	if (S_ISREG(out.st_mode))
		fchmod(link->out, 0600);
	link->type = out.st_mode & S_IFMT;
	link->checksum = *command ? FORMAT_ANSWERED_STREAM : FORMAT_STREAM;
	link->out_flags = fcntl(link->out, F_GETFL);
	fcntl(link->out, F_SETFL, link->out_flags | O_NONBLOCK);
	fcntl(link->out, F_SETPIPE_SZ, PIPE_BYTES);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	return 0;
}

static int fail_stalled(const struct link *link, const char *what, struct error *error)
{
	return fail(error, "the receiver has %s for %g s (see --timeout)", what,
	            (double)link->timeout_ns / NS_PER_SECOND);
}

static int fail_broken(struct error *error)
{
	return fail(error, "the receiver closed the stream");
}

/* Returns the events that came within the time, or 0. */
static int await_events(int fd, short events, int64_t time_ns)
{
	struct timespec time = { time_ns / NS_PER_SECOND, time_ns % NS_PER_SECOND };
	struct pollfd watched = { fd, events, 0 };

	return time_ns >= 0 && TEMP_FAILURE_RETRY(ppoll(&watched, 1, &time, NULL)) > 0 ? watched.revents : 0;
}

static int send_parts(struct link *link, struct iovec *parts, int count, struct error *error)
{
	while (count) {
		ssize_t done = writev(link->out, parts, count);

		if (done < 0 && (errno == EPIPE || errno == ECONNRESET))
			return fail_broken(error);
		if (done < 0 && errno != EAGAIN)
			return fail_errno(error, "cannot write the stream");
		if (done < 0 && !await_events(link->out, POLLOUT, link->timeout_ns))
			return fail_stalled(link, "taken nothing", error);
		if (done < 0)
			continue;
		link->sent += done;
		link->note_progress(link);
		for (; count && (size_t)done >= parts->iov_len; parts++, count--)
			done -= (ssize_t)parts->iov_len;
		if (count)
			*parts = (struct iovec){ (char *)parts->iov_base + done, parts->iov_len - done };
	}
	return 0;
}

int link_send(struct link *link, uint32_t type, const void *payload, size_t size, struct error *error)
{
	struct preamble preamble = preamble_make(link->answers < 0 ? FORMAT_STREAM : FORMAT_ANSWERED_STREAM);
	struct frame_header header = { type, size, frame_checksum(link->checksum, type, payload, size) };
	struct iovec parts[] = {
		{ &preamble, link->sent ? 0 : sizeof(preamble) },
		{ &header, sizeof(header) },
		{ (void *)payload, size },
	};

	link->checksum = header.checksum;
	return send_parts(link, parts, ARRAY_SIZE(parts), error);
}

static void pass_on(const char *bytes, size_t size)
{
	char text[sizeof(((struct link *)NULL)->line) + 1];

	snprintf(text, sizeof(text), "%.*s", (int)(size - (bytes[size - 1] == '\n')), bytes);
	text_make_printable(text);
	puts(text);
}

/* Takes the whole lines that have come, until it meets `answer`. A login script may print others. */
static bool take_lines(struct link *link, const char *answer)
{
	bool met = false;

	while (!met) {
		const char *end = memchr(link->line, '\n', link->line_size);
		size_t size = end ? (size_t)(end + 1 - link->line) : link->line_size;

		if (!end && size < sizeof(link->line))
			break;
		met = answer && memmem(link->line, size, answer, strlen(answer) - 1);
		if (!met)
			pass_on(link->line, size);
		link->line_size -= size;
		memmove(link->line, link->line + size, link->line_size);
	}
	return met;
}

static int await_answer(struct link *link, const char *answer, int64_t time_ns, struct error *error)
{
	int64_t deadline = now_ns() + time_ns;

	while (!take_lines(link, answer)) {
		ssize_t count;

		if (!await_events(link->answers, POLLIN, deadline - now_ns()))
			return fail_stalled(link, "not answered", error);
		count = read(link->answers, link->line + link->line_size,
		             sizeof(link->line) - link->line_size);
		if (count <= 0)
			return fail_broken(error);
		link->line_size += count;
	}
	link->note_progress(link);
	return 0;
}

static int count_queued(const struct link *link)
{
	int queued = 0;

	ioctl(link->out, S_ISSOCK(link->type) ? TIOCOUTQ : FIONREAD, &queued);
	return queued;
}

/* No event says that a pipe is empty. */
static int await_drained(struct link *link, struct error *error)
{
	int64_t moved = now_ns();

	for (int before = count_queued(link), queued = before;;
	     before = queued, queued = count_queued(link)) {
		int64_t waited = now_ns() - moved;

		if (await_events(link->out, 0,
		                 queued ? MIN(SHORTEST_NAP_NS + waited / 16, LONGEST_NAP_NS) : 0))
			return fail_broken(error);
		if (!queued)
			return 0;
		if (queued < before) {
			moved = now_ns();
			link->note_progress(link);
		} else if (waited > link->timeout_ns) {
			return fail_stalled(link, "taken nothing", error);
		}
	}
}

int link_await_taken(struct link *link, struct error *error)
{
	char answer[ANSWER_SIZE];

	if (S_ISREG(link->type))
		return fsync(link->out) < 0 ? fail_errno(error, "cannot write the stream") : 0;
	if (link->answers < 0)
		return await_drained(link, error);
	frame_answer(link->checksum, answer);
	return await_answer(link, answer, link->timeout_ns, error);
}

/* The filler is noise, so that a compressor on the way cannot swallow it. */
int link_await_passed(struct link *link, uint64_t sent, struct error *error)
{
	uint64_t noise[8192], state = link->checksum | 1;

	if (link->answers >= 0 || S_ISREG(link->type))
		return 0;
	while (link->sent - sent < MOST_BYTES_IN_FLIGHT) {
		for (size_t i = 0; i < ARRAY_SIZE(noise); i++) {
			state ^= state << 7;
			noise[i] = state ^= state >> 9;
		}
		if (link_send(link, FRAME_FILLER, noise, sizeof(noise), error) < 0)
			return -1;
	}
	return await_drained(link, error);
}

bool link_was_dropped_by(const struct link *link, uint64_t sent)
{
	return S_ISFIFO(link->type) && await_events(link->out, 0, 0) & POLLERR &&
	       (uint64_t)count_queued(link) >= link->sent - sent;
}

void link_close(struct link *link, bool failed)
{
	int64_t patience_ns = failed ? ERROR_REPORT_NS : link->timeout_ns, deadline = now_ns() + patience_ns;
	struct error ignored;

	fcntl(link->out, F_SETFL, link->out_flags);
	if (link->command < 0) {
		fd_silence(link->out);
		return;
	}
	close(link->out);
	await_answer(link, NULL, patience_ns, &ignored);
	if (link->line_size)
		pass_on(link->line, link->line_size);
	while (waitpid(link->command, NULL, WNOHANG) == 0) {
		if (now_ns() > deadline) {
			kill(link->command, SIGTERM);
			break;
		}
		poll(NULL, 0, 1);
	}
}
