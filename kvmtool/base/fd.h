/* Descriptor plumbing. Failures return -1 with errno set. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* What a struct fd_parcel holds, and the kernel's limit for one message. */
enum { FD_PASS_MAX = 3, FD_SEND_MAX = 253 };

/*
 * Repeats a call that a signal interrupts, and for a moment one that the kernel has no memory for. It is for
 * answers and reports, whose loss there is no other way to tell of.
 */
#define PERSIST(call)                                                                                        \
	({                                                                                                   \
		ssize_t persist_result;                                                                      \
		for (int persist_tries = 0;                                                                  \
		     (persist_result = (call)) < 0 && fd_await_retry(&persist_tries);)                       \
			continue;                                                                            \
		persist_result;                                                                              \
	})
bool fd_await_retry(int *tries);

/* What came with a message. `sender` is known only on a socket with SO_PASSCRED. */
struct fd_parcel {
	int fds[FD_PASS_MAX];
	size_t count;
	pid_t sender;
};

int fd_send(int socket, const void *message, size_t size, const int *fds, size_t count);

/* Returns the message's size, or 0 at the end. Descriptors that did not fit the table are not counted. */
ssize_t fd_receive(int socket, void *message, size_t size, struct fd_parcel *parcel, int flags);

/* The same, with room for FD_SEND_MAX descriptors. */
ssize_t fd_receive_many(int socket, void *message, size_t size, int *fds, size_t *count);

/* Closes `*fd` unless it is negative, and makes it so. */
void fd_close(int *fd);

/* Closes all but the standard streams and `keep`, which it sorts. Negative entries are passed over. */
void fd_close_others(int *keep, size_t count);

/* A list that grows. It starts zeroed, and passes over negative entries. */
struct fd_list {
	int *fds;
	size_t count, room;
};

/* Ends the process if there is no memory, which suits a child that has only just been forked. */
void fd_list_add(struct fd_list *list, int fd);

/* fd_close_others() for a list, which it then frees. */
void fd_list_close_others(struct fd_list *list);

/* Points a standard stream at /dev/null. */
void fd_silence(int fd);
