/*
 * The guest's end of the vsock tests. A connection's first byte says what to do with it; see serve().
 *
 *   peer listen PORT   serves each connection on a thread
 *   peer adopt         serves those that the agent hands over at the abstract socket "peer"
 *   peer call PORT     calls the host and echoes, and after that calls again at each SIGUSR1
 */
#include <err.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <linux/vm_sockets.h>

enum { BLOCK_WORDS = 4096 };

static void echo(int fd)
{
	char bytes[32 << 10];
	ssize_t size;

	while ((size = read(fd, bytes, sizeof(bytes))) > 0 && write(fd, bytes, size) == size)
		continue;
	dprintf(fd, "end");
}

/* Each block is its own number, over and over. */
static void flood(int fd, uint32_t blocks)
{
	uint32_t block[BLOCK_WORDS];

	for (uint32_t number = 0; number < blocks; number++) {
		for (size_t i = 0; i < BLOCK_WORDS; i++)
			block[i] = number;
		if (write(fd, block, sizeof(block)) != sizeof(block))
			break;
	}
}

static void listen_in_silence(int fd)
{
	char bytes[32 << 10];
	size_t total = 0;

	shutdown(fd, SHUT_WR);
	for (ssize_t size; (size = read(fd, bytes, sizeof(bytes))) > 0;)
		total += size;
	dprintf(STDOUT_FILENO, "heard %zu bytes\n", total);
}

static void *serve(void *argument)
{
	const int fd = (int)(intptr_t)argument;
	char mode = 0;

	(void)!read(fd, &mode, 1);
	if (mode == 'e')
		echo(fd);
	if (mode == 'f' || mode == 'b')
		flood(fd, mode == 'f' ? UINT32_MAX : 20);
	if (mode == 'h')
		listen_in_silence(fd);
	if (mode == 's')
		pause();
	close(fd);
	if (mode == 'f' || mode == 'b')
		dprintf(STDOUT_FILENO, "flood over\n");
	return NULL;
}

static int listen_at(int family, const void *address, socklen_t size)
{
	int fd = socket(family, SOCK_STREAM, 0);

	if (fd < 0 || bind(fd, address, size) < 0 || listen(fd, SOMAXCONN) < 0)
		err(1, "listen");
	dprintf(STDOUT_FILENO, "listening\n");
	return fd;
}

static void serve_port(const struct sockaddr_vm *address)
{
	int listener = listen_at(AF_VSOCK, address, sizeof(*address));
	pthread_t thread;

	for (intptr_t fd; (fd = accept(listener, NULL, NULL)) >= 0; pthread_detach(thread))
		if (pthread_create(&thread, NULL, serve, (void *)fd)) // NOLINT(performance-no-int-to-ptr)
			errx(1, "no thread");
}

static void adopt(void)
{
	const struct sockaddr_un address = { AF_UNIX, "\0peer" };
	int listener = listen_at(AF_UNIX, &address, offsetof(struct sockaddr_un, sun_path) + sizeof("peer"));

	for (int agent; (agent = accept(listener, NULL, NULL)) >= 0; close(agent)) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
		struct msghdr message = { .msg_iov = &(struct iovec){ (char[1]){ 0 }, 1 },
			                  .msg_iovlen = 1,
			                  .msg_control = control,
			                  .msg_controllen = sizeof(control) };
		int fd;

		if (recvmsg(agent, &message, 0) != 1 || !message.msg_controllen)
			errx(1, "no descriptor");
		memcpy(&fd, control + CMSG_LEN(0), sizeof(fd));
		serve((void *)(intptr_t)fd); // NOLINT(performance-no-int-to-ptr)
	}
}

static void call(const struct sockaddr_vm *address)
{
	sigset_t again;
	int signal;

	sigemptyset(&again);
	sigaddset(&again, SIGUSR1);
	sigprocmask(SIG_BLOCK, &again, NULL);
	do {
		int fd = socket(AF_VSOCK, SOCK_STREAM, 0);

		if (fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
			err(1, "connect");
		echo(fd);
		close(fd);
		dprintf(STDOUT_FILENO, "call over\n");
	} while (sigwait(&again, &signal) == 0);
}

int main(int argc, char **argv)
{
	struct sockaddr_vm address = { .svm_family = AF_VSOCK, .svm_cid = VMADDR_CID_ANY };

	signal(SIGPIPE, SIG_IGN);
	if (argc < 3) {
		adopt();
		return 1;
	}
	address.svm_port = strtoul(argv[2], NULL, 10);
	if (strcmp(argv[1], "listen") == 0) {
		serve_port(&address);
	} else {
		address.svm_cid = VMADDR_CID_HOST;
		call(&address);
	}
	return 1;
}
