/*
 * A spawned process's journal: a file in RAM with its description, its status and its latest output. It
 * outlasts the process and the agent. Being the guest's own state, it is forked, rewound and saved with it.
 */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "frame.h"

/* Each stream is a ring buffer. */
enum { JOURNAL_RING_SIZE = 4 << 20 };

struct journal_head {
	struct agent_process process; /* with no pid until it has started */
	uint32_t words_size;
	/* Offsets from the start of the stream. The ring holds the bytes from `start` to `end`. */
	struct journal_stream {
		uint64_t start, end;
		uint64_t unread; /* where the next AGENT_READ begins */
	} streams[2];
};

struct journal {
	int folder, fd;
	struct journal_head *head; /* mapped */
};

/* Opens the folder of all journals, which it makes if need be. Ends the worker if it cannot. */
int journal_folder(int client, const char *path);

/* Where the process's supervisor listens, for as long as it lives. */
struct sockaddr_un journal_socket(int folder, uint64_t id);

/* Both return -1 with errno set. The maker holds a lock, by which others know that it lives. */
int journal_create(struct journal *journal, int folder, uint64_t id, char *const argv[]);
int journal_open(struct journal *journal, int folder, uint64_t id);

/* Removes the journal and its socket. */
void journal_remove(int folder, uint64_t id);

/* The oldest bytes make way. If the guest has no room for the new ones, all so far are dropped. */
void journal_append(const struct journal *journal, int stream, const char *bytes, size_t size);

/* Reads from an offset that the ring holds, and returns how many bytes it got. */
size_t journal_read(const struct journal *journal, int stream, uint64_t offset, char *bytes, size_t room);

/* Sends the process's AGENT_DESCRIPTION. */
void journal_describe(const struct journal *journal, int client);

/* Describes every process in the folder. */
void journal_describe_all(int folder, int client);

/* For the supervisor's end. Removes its socket, and the oldest journals of ended processes past the limits.
 */
void journal_finish(const struct journal *journal);
