/*
 * share-server FOLDER rw|ro HIDDEN: the monitor's 9P server with no VM. Its stdin is a packet socket. A
 * packet is the room for the reply, in 32 bits, and a request; the answer is one byte and the reply. A packet
 * that brings another socket forks the server as a clone would be, and the child serves that socket. A room
 * of ORDER is followed by a letter for obey().
 */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/util.h"
#include "devices/share/saved.h"

#define ORDER UINT32_MAX

enum { PACKET_MAX = 128 << 10 };

/* A guest's buffers may be cut anywhere. */
static struct buffers scatter(struct iovec *parts, char *bytes, size_t size)
{
	struct buffers buffers = { parts, 0, size };

	for (size_t at = 0, length = 1; at < size; at += length, length = length * 2 + 1)
		parts[buffers.count++] = (struct iovec){ bytes + at, MIN(length, size - at) };
	return buffers;
}

/* Checkpoint, rewind, save, or load what follows. The answer is 0 and any saved bytes, or 1 and an error. */
static void obey(struct session *session, char order, char *bytes, size_t size)
{
	struct archive archive = { 0 };
	struct iovec parts[2] = { { &archive.failed, 1 } };

	if (order == 'c') {
		session_set_checkpoint(session, true);
	} else if (order == 'r') {
		archive.failed = session_rewind(session) < 0;
	} else if (order == 's') {
		session_archive(session, "tag", &archive);
		parts[1] = (struct iovec){ archive.bytes, archive.at };
	} else {
		archive = (struct archive){
			.loading = true, .version = 1, .bytes = (uint8_t *)bytes, .size = size
		};
		session_reset(session);
		session_archive(session, "tag", &archive);
	}
	if (archive.failed)
		parts[1] = (struct iovec){ archive.error.text, strlen(archive.error.text) };
	(void)!writev(STDIN_FILENO, parts, ARRAY_SIZE(parts));
	if (!archive.loading)
		free(archive.bytes);
}

static void answer(struct session *session, char *packet, size_t size)
{
	struct iovec request_parts[32], reply_parts[32];
	struct buffers request, reply;
	uint32_t room;
	char *bytes;

	memcpy(&room, packet, sizeof(room));
	if (room == ORDER) {
		obey(session, packet[sizeof(room)], packet + sizeof(room) + 1, size - sizeof(room) - 1);
		return;
	}
	bytes = calloc(1, (size_t)room + 1);
	request = scatter(request_parts, packet + sizeof(room), size - sizeof(room));
	reply = scatter(reply_parts, bytes + 1, room);
	send(STDIN_FILENO, bytes, 1 + session_serve(session, &request, &reply), MSG_NOSIGNAL);
	free(bytes);
}

static void fork_server(struct session *session, int socket)
{
	struct fd_list keep = { 0 };

	session_note_fork(session);
	if (fork() != 0) {
		close(socket);
		return;
	}
	dup2(socket, STDIN_FILENO);
	session_set_checkpoint(session, false);
	session_list_descriptors(session, &keep);
	fd_list_close_others(&keep);
}

int main(int argc, char **argv)
{
	static char packet[PACKET_MAX];
	struct fd_parcel parcel;
	struct session session;
	struct stat hidden;
	ssize_t size;

	if (argc != 4 || stat(argv[3], &hidden) < 0 ||
	    session_open(&session, argv[1], !strcmp(argv[2], "ro"), &hidden) < 0)
		return 2;
	signal(SIGCHLD, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	while ((size = fd_receive(STDIN_FILENO, packet, sizeof(packet), &parcel, 0)) > 0) {
		if (parcel.count)
			fork_server(&session, parcel.fds[0]);
		else
			answer(&session, packet, size);
	}
	session_set_checkpoint(&session, false);
	session_reset(&session);
	return session.tree.count || session.open_count;
}
