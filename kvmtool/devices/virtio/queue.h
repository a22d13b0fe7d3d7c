/* Split virtqueues. The guest can change a ring or a buffer at any time, so copy first and check the copy. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

struct machine;
struct virtio;

enum { VIRTQUEUE_MAX_SIZE = 256, CHAIN_MAX_BUFFERS = 1024 };

struct virtqueue {
	uint64_t descriptors, available, used; /* guest addresses */
	uint16_t size, vector;
	uint16_t next_available, next_used, published;
	bool enabled, backlog;
};

/* Pieces of guest RAM, as readv(2) takes them. None is empty, and `size` is their sum. */
struct buffers {
	struct iovec *parts;
	size_t count, size;
};

/* One request. It points into itself, so it cannot be copied. Each side is under 4 GiB. */
struct chain {
	uint16_t head;
	struct buffers readable, writable;
	struct iovec parts[CHAIN_MAX_BUFFERS];
};

/*
 * Takes the next chain. Returns false if there is none, or no driver; a malformed one breaks the device.
 * The driver notifies of new chains only after this has found the queue empty.
 */
bool virtqueue_pop(struct machine *machine, struct virtio *device, unsigned int queue, struct chain *chain);

/* Puts back the last `count` chains that were taken and not pushed. */
void virtqueue_unpop(struct virtio *device, unsigned int queue, unsigned int count);

/* Finishes a chain. The driver sees it only after virtqueue_publish(), which interrupts it if it wants. */
void virtqueue_push(struct machine *machine, struct virtio *device, unsigned int queue, uint16_t head,
                    uint32_t written);
void virtqueue_publish(struct machine *machine, struct virtio *device, unsigned int queue);

/* Has the event loop call the device's `notify` after its turn. */
void virtqueue_serve_later(struct machine *machine, struct virtio *device, unsigned int queue);

/*
 * Answers what is waiting with `serve`, which returns the bytes written. It stops after 20 ms, so
 * that a guest cannot keep the VM's lock, and leaves the rest for later. It also stops at a request
 * that `serve` gives to the device's worker; see devices/virtio/worker.h.
 */
void virtqueue_serve(struct machine *machine, struct virtio *device, unsigned int queue,
                     uint32_t (*serve)(struct machine *, struct virtio *, struct chain *));

/* These three move past the bytes at the front, and return how many there were: at most `size`. */
size_t buffers_take(struct buffers *buffers, void *to, size_t size);
size_t buffers_put(struct buffers *buffers, const void *from, size_t size);
size_t buffers_skip(struct buffers *buffers, size_t size);

/* Drops all but the first `size` bytes. */
void buffers_limit(struct buffers *buffers, size_t size);
