/* One client of a spawned process; see AGENT_PROCESS. It never blocks, since the process may have others. */
#pragma once

#include "command.h"
#include "journal.h"

/* What a process's sessions share. */
struct process {
	struct journal journal;
	struct command command; /* with no pid or descriptors once its supervisor has gone */
	struct session *writer; /* the one whose input is going in; others wait, so that writes do not mix */
	struct process_stream {
		struct session *reader; /* the one that was sent the unread bytes, and has yet to confirm */
		uint64_t sent;          /* the furthest that any client has got */
	} streams[2];
};

struct session {
	struct session *next;
	struct process *process;
	int fd; /* -1 once it is over */
	enum { SESSION_LISTENING, SESSION_FEEDING, SESSION_READING, SESSION_WAITING, SESSION_ENDING } state;
	int stream;          /* that it reads, or that was sent last */
	uint64_t offsets[2]; /* how far it has got in each */

	size_t in_size;  /* with the header */
	size_t fed_size; /* of the payload */
	struct frame in;

	size_t out_size, out_sent;
	struct {
		struct agent_header header;
		char bytes[CHUNK_SIZE];
	} out;
};

/* Does all that it can without waiting. Returns whether it did anything, which may let others go on. */
bool session_advance(struct session *session);

/* What to poll its socket for. */
short session_events(const struct session *session);

/* Whether its client is waiting for that stream's output. */
bool session_wants(const struct session *session, int stream);
