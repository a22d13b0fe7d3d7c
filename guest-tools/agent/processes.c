/* The requests that start a process which outlives its client, and find it again. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>

#include "../system/listener.h"
#include "hand_over.h"
#include "order.h"
#include "requests.h"
#include "supervisor.h"

/* A pid would not do, since the same one comes up again after a reset. Unlike getrandom(2), this never waits.
 */
static uint64_t new_id(int client)
{
	const int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
	uint64_t id;

	if (fd < 0 || read(fd, &id, sizeof(id)) != sizeof(id))
		worker_fail(client, errno, "cannot read /dev/urandom");
	close(fd);
	return id;
}

void serve_spawn(int client, struct frame *request, const struct workplace *place)
{
	const int folder = journal_folder(client, place->journals);
	const uint64_t id = new_id(client);
	const struct sockaddr_un address = journal_socket(folder, id);
	struct process process = { 0 };
	struct agent_process *described;
	struct timespec started;
	struct order order;
	int listener;

	order_read(&order, client, request, place->default_user);
	order_start(&order, client, &process.command);
	listener = listen_at(&address, sizeof(address));
	if (listener < 0 || journal_create(&process.journal, folder, id, order.argv) < 0) {
		const int code = errno;

		journal_remove(folder, id);
		/* A guest with no room left can still detach a command, which needs no journal to work. */
		if (order.detach)
			_exit(!frame_send_done(client, process.command.pid));
		command_kill(&process.command);
		worker_fail(client, code, "cannot keep a process in %s", place->journals);
	}
	order_free(&order);
	clock_gettime(CLOCK_BOOTTIME, &started);
	described = &process.journal.head->process;
	described->started_ns = started.tv_sec * UINT64_C(1000000000) + started.tv_nsec;
	described->has_terminal = process.command.has_terminal;
	described->pid = process.command.pid;
	journal_describe(&process.journal, client);
	frame_send_done(client, process.command.pid);
	close(client);
	/* The command's folder must not stay busy once the command has left it. */
	(void)!chdir("/");
	supervise(&process, listener, -1);
}

void serve_processes(int client, const struct workplace *place)
{
	journal_describe_all(journal_folder(client, place->journals), client);
	frame_send_done(client, 0);
}

void serve_process(int client, const struct frame *request, const struct workplace *place)
{
	struct process process = { 0 };
	struct sockaddr_un address;
	uint64_t id;
	int folder, code;

	process.command = COMMAND_NONE;
	if (request->header.size != sizeof(id))
		worker_fail(client, EPROTO, "a process's id has %zu bytes", sizeof(id));
	memcpy(&id, request->bytes, sizeof(id));
	folder = journal_folder(client, place->journals);
	address = journal_socket(folder, id);
	code = hand_over_to(client, address.sun_path, strlen(address.sun_path), true);
	if (!code)
		return;
	if (journal_open(&process.journal, folder, id) < 0)
		worker_fail(client, errno == ENOENT ? ESRCH : errno,
		            "the process is unknown; a reset undid its start, or it ended long ago");
	if (process.journal.head->process.status == AGENT_RUNNING)
		worker_fail(client, code, "cannot reach the process");
	supervise(&process, -1, client);
}
