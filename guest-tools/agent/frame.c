#include "frame.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/uio.h>

static bool may_retry(int fd, short event)
{
	return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){ fd, event, 0 }, 1, -1) >= 0);
}

bool write_all(int fd, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = write(fd, (const char *)bytes + done, size - done);

		if (count < 0 && !may_retry(fd, POLLOUT))
			return false;
		done += MAX(count, 0);
	}
	return true;
}

static bool read_all(int fd, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = read(fd, (char *)bytes + done, size - done);

		if (count == 0 || (count < 0 && !may_retry(fd, POLLIN)))
			return false;
		done += MAX(count, 0);
	}
	return true;
}

/* Each write is a packet and an exit from the guest, so header and payload go together if they can. */
bool frame_send(int client, uint32_t type, const void *payload, size_t size)
{
	struct agent_header header = { type, size };
	const struct iovec parts[] = { { &header, sizeof(header) }, { (void *)payload, size } };
	ssize_t count = writev(client, parts, 2);
	size_t done = MAX(count, 0), of_header = MIN(done, sizeof(header)), of_payload = done - of_header;

	return write_all(client, (char *)&header + of_header, sizeof(header) - of_header) &&
	       write_all(client, (const char *)payload + of_payload, size - of_payload);
}

bool frame_send_done(int client, uint32_t value)
{
	return frame_send(client, AGENT_DONE, &value, sizeof(value));
}

void frame_send_error(int client, int code, const char *format, ...)
{
	struct {
		uint32_t code;
		char text[PATH_MAX + 256];
	} error = { .code = code };
	va_list arguments;
	size_t size;

	va_start(arguments, format);
	vsnprintf(error.text, PATH_MAX + 128, format, arguments);
	va_end(arguments);
	for (size = 0; error.text[size]; size++)
		if (iscntrl((unsigned char)error.text[size]))
			error.text[size] = '?';
	snprintf(error.text + size, sizeof(error.text) - size, ": %s", strerror(code));
	frame_send(client, AGENT_ERROR, &error, sizeof(error.code) + strlen(error.text));
}

bool frame_check_size(int client, const struct agent_header *header)
{
	if (header->size > AGENT_MAX_FRAME)
		frame_send_error(client, EMSGSIZE, "a frame of %u bytes is over the limit of %d",
		                 header->size, AGENT_MAX_FRAME);
	return header->size <= AGENT_MAX_FRAME;
}

bool frame_receive_payload(int client, struct frame *frame)
{
	if (!frame_check_size(client, &frame->header) || !read_all(client, frame->bytes, frame->header.size))
		return false;
	frame->bytes[frame->header.size] = '\0';
	return true;
}

bool frame_receive(int client, struct frame *frame)
{
	return read_all(client, &frame->header, sizeof(frame->header)) &&
	       frame_receive_payload(client, frame);
}

int frame_receive_part(int client, struct frame *frame, size_t *size)
{
	const struct agent_header *header = &frame->header;

	for (;;) {
		const bool has_header = *size >= sizeof(*header);
		const size_t wanted = sizeof(*header) + (has_header ? header->size : 0);
		ssize_t count;

		errno = EMSGSIZE;
		if (has_header && header->size > AGENT_MAX_FRAME)
			return -1;
		if (*size == wanted)
			break;
		errno = ECONNRESET;
		count = recv(client, (char *)frame + *size, wanted - *size, MSG_DONTWAIT);
		if (count <= 0)
			return errno == EAGAIN ? 0 : -1;
		*size += count;
	}
	*size = 0;
	return 1;
}

bool client_is_gone(int client)
{
	return send(client, "", 0, MSG_DONTWAIT) < 0 && errno != EAGAIN;
}

void complain(const char *format, ...)
{
	const char *cause = strerror(errno);
	char text[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "hyperfork-agent: %s: %s\n", text, cause);
}
