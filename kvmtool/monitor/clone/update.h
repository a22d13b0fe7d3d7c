/*
 * What a pool's processes are sent. From a template it is only an order for clones. From a live VM it has the
 * pages written since the last update, and with an order also the state of the vCPUs and the devices.
 */
#pragma once

#include "base/fd.h"
#include "core/page_set.h"
#include "monitor/clone/child.h"
#include "monitor/clone/update_buffer.h"

/* The file, its lease and the order's pipes take the rest of a message's descriptors. */
enum { UPDATE_MAX_DEVICE_FDS = FD_SEND_MAX - 5 };

/* A zeroed one is empty. */
struct update {
	bool has_file, has_lease, was_received;
	int file;  /* in memory: the pages, then their numbers, then the state */
	int lease; /* see update_buffer.h; to be held until the file has been read */
	uint32_t page_count, state_size, fd_count;
	int fds[UPDATE_MAX_DEVICE_FDS]; /* the devices' */
};

/*
 * Uses `buffer` if it can, and otherwise a new file. With `with_state` the vCPUs must be parked, and their
 * state saved. update_close() follows even a failure, and leaves the devices their descriptors.
 */
int update_make(struct update *update, struct monitor *monitor, struct update_buffer *buffer,
                const struct page_set *pages, bool with_state, struct error *error);

/* Without an order, only the pages are sent. Fails with errno set. */
int update_send(int socket, const struct update *update, const struct child *order);

/*
 * Returns 1 if it came with an order, and otherwise 0. After a failure, which the socket's end is too, the
 * caller must exit: it has missed an update.
 */
int update_receive(int socket, struct update *update, struct child *order);

/*
 * Unless `mapped` is NULL, it also maps the pages into the guest, which is likely to use what its source has
 * just used. `mapped` has a bit for each page that needs no mapping, and is kept up.
 */
int update_load_pages(const struct update *update, struct monitor *monitor, uint64_t *mapped,
                      struct error *error);

/* Leaves the process as fork(2) would have, and takes over the devices' descriptors. Only once. */
int update_load_state(struct update *update, struct monitor *monitor, struct error *error);

void update_close(struct update *update);
