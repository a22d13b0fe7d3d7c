#include "listener.h"

#include <unistd.h>

#include <linux/vm_sockets.h>

#include "../../kvmtool/protocol/agent_abi.h"

int listen_at(const void *address, socklen_t size)
{
	int fd = socket(((const struct sockaddr *)address)->sa_family,
	                SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || (bind(fd, address, size) == 0 && listen(fd, SOMAXCONN) == 0))
		return fd;
	close(fd);
	return -1;
}

int listen_for_host(void)
{
	const struct sockaddr_vm address = { .svm_family = AF_VSOCK,
		                             .svm_cid = VMADDR_CID_ANY,
		                             .svm_port = AGENT_PORT };

	return listen_at(&address, sizeof(address));
}
