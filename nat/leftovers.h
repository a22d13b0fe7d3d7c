/* What a guest sent before it was rewound, and a slow peer has yet to take. It starts zeroed. */
#pragma once

#include <stddef.h>

/* Past this the oldest is dropped. */
enum { LEFTOVERS_MAX = 256 };

struct leftovers {
	struct leftover {
		int socket, bytes;
	} all[LEFTOVERS_MAX];
	size_t count;
};

/* Takes the connection from `fd`, and leaves there a socket into which its owner is to write the rest. */
void leftovers_take(struct leftovers *leftovers, int fd);

/* Sends what can be sent, and closes those that are done. The owners must have closed theirs. */
void leftovers_send(struct leftovers *leftovers);
