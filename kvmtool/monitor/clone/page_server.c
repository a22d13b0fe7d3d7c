#include "monitor/clone/page_server.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/util.h"

/* Each request is one packet of page numbers, and its answer one packet of pages. */
enum { BATCH = 16 };

enum { LINE_WORDS = 16 };

static void list_pages(struct iovec *parts, uint8_t *base, const uint32_t *pages, size_t count)
{
	for (size_t i = 0; i < count; i++)
		parts[i] = (struct iovec){ base + pages[i] * PAGE, PAGE };
}

/* A hole in a saved file cannot be read while its tmpfs is full; see monitor/ram_file.h. */
static ssize_t send_with_holes(int socket, struct msghdr *answer)
{
	static const uint8_t zeroes[PAGE];

	for (struct iovec *part = answer->msg_iov; part < answer->msg_iov + answer->msg_iovlen; part++)
		if (madvise(part->iov_base, PAGE, MADV_POPULATE_READ) < 0 && errno == EFAULT)
			part->iov_base = (void *)zeroes;
	return PERSIST(sendmsg(socket, answer, MSG_NOSIGNAL));
}

/* It ends with its clone, which has the only other end of the socket. */
static noreturn void hand_over_pages(int socket, const struct ram *ram)
{
	uint32_t pages[BATCH];
	struct iovec parts[BATCH];
	ssize_t size;

	fd_close_others(&socket, 1);
	while ((size = TEMP_FAILURE_RETRY(read(socket, pages, sizeof(pages)))) > 0) {
		struct msghdr answer = { .msg_iov = parts, .msg_iovlen = size / sizeof(*pages) };

		list_pages(parts, ram->regions[0].host, pages, answer.msg_iovlen);
		if (PERSIST(sendmsg(socket, &answer, MSG_NOSIGNAL)) < 0 &&
		    (errno != EFAULT || !ram->file.has_holes_in_memory ||
		     send_with_holes(socket, &answer) < 0))
			break;
	}
	_exit(0);
}

int origin_create(struct origin *origin, const struct ram *ram, struct error *error)
{
	uint64_t size = ram_size(ram);
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 || (pid = fork()) < 0)
		return fail_errno(error, "cannot start the process that keeps the clone's first checkpoint");
	if (pid == 0)
		hand_over_pages(pair[1], ram);
	close(pair[1]);
	origin->socket = pair[0];
	if (!(origin->copies = ram_map_scratch(size + PAGE)) ||
	    !(origin->copied = ram_map_scratch(bitmap_bytes(size / PAGE))))
		return fail_errno(error, "cannot map the clone's checkpoint");
	/* A page and its copy that are a power of two apart would fight for one set of the TLB. */
	if ((origin->copies - ram->regions[0].host) / PAGE % 2 == 0)
		origin->copies += PAGE;
	return 0;
}

/* An answer that came after its request had failed would be taken for the next one's. */
static int fetch_batch(struct origin *origin, const uint32_t *pages, size_t count, struct error *error)
{
	struct iovec parts[BATCH];
	struct msghdr answer = { .msg_iov = parts, .msg_iovlen = count };
	ssize_t size = fd_send(origin->socket, pages, count * sizeof(*pages), NULL, 0);

	list_pages(parts, origin->copies, pages, count);
	if (size >= 0 && (size = PERSIST(recvmsg(origin->socket, &answer, 0))) < 0)
		shutdown(origin->socket, SHUT_RDWR);
	if (size < 0 && errno != EPIPE && errno != ECONNRESET)
		return fail_errno(error, "cannot read the checkpoint's pages");
	if (size != (ssize_t)(count * PAGE))
		return fail(error,
		            "the process that kept the clone's first checkpoint has ended; fork a new clone");
	for (size_t i = 0; i < count; i++)
		bit_set(origin->copied, pages[i]);
	return 0;
}

int origin_fetch(struct origin *origin, const struct ram *ram, struct error *error)
{
	uint32_t missing[BATCH];
	size_t count = 0;

	for (size_t i = 0; i < ram->touched.count; i++) {
		if (!bit_is_set(origin->copied, ram->touched.pages[i]))
			missing[count++] = ram->touched.pages[i];
		if (count < BATCH)
			continue;
		if (fetch_batch(origin, missing, count, error) < 0)
			return -1;
		count = 0;
	}
	return count ? fetch_batch(origin, missing, count, error) : 0;
}

void origin_advance(struct origin *origin, const struct ram *ram)
{
	for (size_t i = 0; i < ram->touched.count; i++) {
		uint32_t page = ram->touched.pages[i];

		memcpy(origin->copies + page * PAGE, ram->regions[0].host + page * PAGE, PAGE);
		bit_set(origin->copied, page);
	}
}

/* Few lines of a written page differ, and a line that is only read stays clean in the cache. */
static bool restore_page(uint64_t *page, const uint64_t *copy)
{
	bool changed = false;

	for (const uint64_t *end = page + PAGE / sizeof(*page); page < end;
	     page += LINE_WORDS, copy += LINE_WORDS) {
		uint64_t difference = 0;

#pragma GCC unroll 16
		for (size_t i = 0; i < LINE_WORDS; i++)
			difference |= page[i] ^ copy[i];
		if (!difference)
			continue;
		memcpy(page, copy, LINE_WORDS * sizeof(*page));
		changed = true;
	}
	return changed;
}

size_t origin_restore(const struct origin *origin, struct ram *ram)
{
	size_t changed = 0;

	for (size_t i = 0; i < ram->touched.count; i++) {
		uint32_t page = ram->touched.pages[i];

		if (!restore_page((uint64_t *)(ram->regions[0].host + page * PAGE),
		                  (uint64_t *)(origin->copies + page * PAGE)))
			continue;
		ram_note_written(ram, page);
		changed++;
	}
	return changed;
}
