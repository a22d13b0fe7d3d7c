#include "monitor/clone/page_server.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/fd.h"
#include "base/title.h"
#include "base/util.h"

static void list_pages(struct iovec *parts, uint8_t *base, const uint32_t *pages, size_t count)
{
	for (size_t i = 0; i < count; i++)
		parts[i] = (struct iovec){ base + pages[i] * host_page(), host_page() };
}

/* A hole in a saved file cannot be read while its tmpfs is full; see monitor/ram_file.h. */
static ssize_t send_with_holes(int socket, struct msghdr *answer)
{
	uint8_t zeroes[host_page()];

	memset(zeroes, 0, sizeof(zeroes));
	for (struct iovec *part = answer->msg_iov; part < answer->msg_iov + answer->msg_iovlen; part++)
		if (madvise(part->iov_base, host_page(), MADV_POPULATE_READ) < 0 && errno == EFAULT)
			part->iov_base = zeroes;
	return PERSIST(sendmsg(socket, answer, MSG_NOSIGNAL));
}

/* Each request is one packet of page numbers, and its answer one packet of pages. */
static noreturn void hand_over_pages(int socket, const struct ram *ram)
{
	uint32_t pages[PAGE_SOURCE_BATCH];
	struct iovec parts[PAGE_SOURCE_BATCH];
	ssize_t size;

	title_set("lkvm: checkpoint of pid %d", getppid());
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

int page_server_start(const struct ram *ram, struct error *error)
{
	int pair[2];
	pid_t pid;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0 || (pid = fork()) < 0)
		return fail_errno(error, "cannot start the process that keeps the clone's first checkpoint");
	if (pid == 0)
		hand_over_pages(pair[1], ram);
	close(pair[1]);
	return pair[0];
}

/* An answer that came after its request had failed would be taken for the next one's. */
int page_server_fetch(void *socket, const uint32_t *pages, size_t count, uint8_t *to, struct error *error)
{
	const int fd = *(int *)socket;
	struct iovec parts[PAGE_SOURCE_BATCH];
	struct msghdr answer = { .msg_iov = parts, .msg_iovlen = count };
	ssize_t size = fd_send(fd, pages, count * sizeof(*pages), NULL, 0);

	list_pages(parts, to, pages, count);
	if (size >= 0 && (size = PERSIST(recvmsg(fd, &answer, 0))) < 0)
		shutdown(fd, SHUT_RDWR);
	if (size < 0 && errno != EPIPE && errno != ECONNRESET)
		return fail_errno(error, "cannot read the checkpoint's pages");
	if (size != (ssize_t)(count * host_page()))
		return fail(error,
		            "the process that kept the clone's first checkpoint has ended; fork a new clone");
	return 0;
}
