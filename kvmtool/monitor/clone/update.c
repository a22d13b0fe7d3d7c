#include "monitor/clone/update.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/util.h"
#include "core/pre_fault.h"
#include "monitor/monitor.h"

/* An order's file may be one too many for a message, which is then not sent. */
enum { MOST_DESCRIPTORS = FD_SEND_MAX + 1 };

/* Its descriptors are the file, its lease, the order's and the devices', as far as it has them. */
struct message {
	bool has_file, has_lease, has_order;
	uint32_t page_count, state_size, fd_count;
	struct child order;
};

/* All that changes in struct monitor while a VM runs, besides RAM and what a child starts afresh. */
static void archive_state(struct monitor *monitor, struct archive *archive)
{
	for (unsigned int i = 0; i < monitor->vm.vcpu_count; i++)
		archive_field(archive, monitor->vm.vcpus[i].cpu);
	archive_field(archive, monitor->vm.arch);
	archive_field(archive, monitor->machine.state);
	archive_field(archive, monitor->machine.generation);
	archive_field(archive, monitor->fork_requests);
	virtio_hand_over_all(&monitor->machine.virtio, archive);
}

static uint64_t numbers_at(const struct update *update)
{
	return update->page_count * host_page();
}

static uint64_t state_at(const struct update *update)
{
	return numbers_at(update) + update->page_count * sizeof(uint32_t);
}

/* How many of the pages, from the first on, lie side by side. */
static size_t count_adjacent(const uint32_t *pages, size_t count)
{
	size_t length = 1;

	while (length < count && pages[length] == pages[0] + length)
		length++;
	return length;
}

static int move_pages(int (*move)(struct backing, struct slice, uint64_t), const struct update *update,
                      const struct ram *ram, const uint32_t *pages)
{
	const uint64_t page = host_page();

	for (size_t first = 0, next = 0; first < update->page_count; first = next) {
		struct iovec parts[IOV_MAX];

		for (size_t count = 0, length; count < IOV_MAX && next < update->page_count; next += length) {
			length = count_adjacent(pages + next, update->page_count - next);
			parts[count++] =
				(struct iovec){ ram->regions[0].host + pages[next] * page, length * page };
		}
		if (move((struct backing){ update->file, -1 },
		         (struct slice){ parts, 0, (next - first) * page }, first * page) < 0)
			return -1;
	}
	return 0;
}

static int write_pages(struct update *update, const struct ram *ram, struct update_buffer *buffer,
                       const uint32_t *pages)
{
	const uint64_t size = host_page();

	update->lease = update->page_count * size <= UPDATE_BUFFER_SIZE ? update_buffer_lease(buffer) : -1;
	update->has_lease = update->lease >= 0;
	update->file = update->has_lease ? fcntl(buffer->file, F_DUPFD_CLOEXEC, 0)
	                                 : memfd_create("lkvm-update", MFD_CLOEXEC);
	if (update->file < 0)
		return -1;
	if (!update->has_lease)
		return move_pages(io_write_slice, update, ram, pages);
	for (uint32_t i = 0; i < update->page_count; i++)
		memcpy(buffer->bytes + i * size, ram->regions[0].host + pages[i] * size, size);
	return 0;
}

int update_make(struct update *update, struct monitor *monitor, struct update_buffer *buffer,
                const struct page_set *pages, bool with_state, struct error *error)
{
	struct archive state = { .fds = update->fds, .fd_room = UPDATE_MAX_DEVICE_FDS };
	int result = 0;

	*update = (struct update){ .has_file = true, .file = -1, .page_count = pages->count };
	if (with_state)
		archive_state(monitor, &state);
	update->state_size = state.at;
	update->fd_count = state.fds_used;
	if (state.failed)
		result = fail(error, "%s", state.error.text);
	else if (write_pages(update, &monitor->vm.ram, buffer, pages->pages) < 0 ||
	         io_write(update->file, pages->pages, pages->count * sizeof(*pages->pages),
	                  numbers_at(update)) < 0 ||
	         io_write(update->file, state.bytes, state.at, state_at(update)) < 0)
		result = fail_errno(error, "cannot copy the pages that the guest has written");
	free(state.bytes);
	return result;
}

static size_t list_descriptors(struct message *message, struct update *update, int *places[MOST_DESCRIPTORS])
{
	size_t count = 0;

	if (message->has_file)
		places[count++] = &update->file;
	if (message->has_lease)
		places[count++] = &update->lease;
	if (message->has_order)
		places[count++] = &message->order.reports;
	if (message->has_order && message->order.order.count > 1) {
		places[count++] = &message->order.built;
		places[count++] = &message->order.barrier;
	}
	if (message->has_order && message->order.order.narrows_network)
		places[count++] = &message->order.order.closed_set;
	for (uint32_t i = 0; i < MIN(message->fd_count, UPDATE_MAX_DEVICE_FDS); i++)
		places[count++] = &update->fds[i];
	return count;
}

int update_send(int socket, const struct update *update, const struct child *order)
{
	struct message message = { update->has_file, update->has_lease, order,
		                   .page_count = update->page_count };
	int *places[MOST_DESCRIPTORS], fds[FD_SEND_MAX];
	size_t count;

	if (order) {
		message.state_size = update->state_size;
		message.fd_count = update->fd_count;
		message.order = *order;
	}
	count = list_descriptors(&message, (struct update *)update, places);
	if (count > FD_SEND_MAX) {
		errno = ETOOMANYREFS;
		return -1;
	}
	for (size_t i = 0; i < count; i++)
		fds[i] = *places[i];
	return fd_send(socket, &message, sizeof(message), fds, count);
}

int update_receive(int socket, struct update *update, struct child *order)
{
	int *places[MOST_DESCRIPTORS], fds[FD_SEND_MAX];
	struct message message;
	ssize_t size;
	size_t count;

	/* A peer that closes with messages unread causes one error, which comes ahead of what it had sent. */
	do
		size = fd_receive_many(socket, &message, sizeof(message), fds, &count);
	while (size < 0 && errno == ECONNRESET);
	if (size != sizeof(message))
		return -1;
	*update = (struct update){ .has_file = message.has_file,
		                   .has_lease = message.has_lease,
		                   .was_received = true,
		                   .page_count = message.page_count,
		                   .state_size = message.state_size,
		                   .fd_count = message.fd_count };
	if (list_descriptors(&message, update, places) != count)
		return -1;
	for (size_t i = 0; i < count; i++)
		*places[i] = fds[i];
	if (message.has_order)
		*order = message.order;
	return message.has_order;
}

static void map_pages(const struct vm *vm, const uint32_t *pages, size_t count, uint64_t *mapped)
{
	for (const uint32_t *page = pages; page < pages + count; page++) {
		if (!bit_is_set(mapped, *page) &&
		    vm_pre_fault(vm, ram_address(&vm->ram, *page * host_page()), host_page()) < 0)
			return;
		bit_set(mapped, *page);
	}
}

int update_load_pages(const struct update *update, struct monitor *monitor, uint64_t *mapped,
                      struct error *error)
{
	uint32_t *pages = calloc(update->page_count + 1, sizeof(*pages));
	int result = 0;

	if (!pages ||
	    io_read(update->file, pages, update->page_count * sizeof(*pages), numbers_at(update)) < 0 ||
	    move_pages(io_read_slice, update, &monitor->vm.ram, pages) < 0)
		result = fail_errno(error, "cannot take the pages that the source has written");
	else if (mapped)
		map_pages(&monitor->vm, pages, update->page_count, mapped);
	free(pages);
	return result;
}

int update_load_state(struct update *update, struct monitor *monitor, struct error *error)
{
	struct archive state = { .loading = true,
		                 .version = UINT32_MAX,
		                 .bytes = malloc(update->state_size),
		                 .size = update->state_size,
		                 .fds = update->fds,
		                 .fd_room = update->fd_count };
	int result = 0;

	if (!state.bytes || io_read(update->file, state.bytes, state.size, state_at(update)) < 0) {
		result = fail_errno(error, "cannot take the source's state");
	} else {
		archive_state(monitor, &state);
		result = state.failed ? fail(error, "%s", state.error.text) : 0;
	}
	free(state.bytes);
	return result;
}

void update_close(struct update *update)
{
	if (update->has_file)
		fd_close(&update->file);
	if (update->has_lease)
		fd_close(&update->lease);
	for (uint32_t i = 0; update->was_received && i < update->fd_count; i++)
		fd_close(&update->fds[i]);
}
