#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "family/line.h"

int member_connect_vsock(const struct member *member, uint32_t port)
{
	char suffix[sizeof(VSOCK_SUFFIX "_4294967295")];
	struct error error;
	int home = home_open(&error), fd;

	if (home < 0)
		return -1;
	snprintf(suffix, sizeof(suffix), VSOCK_SUFFIX "_%u", port);
	fd = home_connect(home, member->name, suffix);
	close(home);
	return fd;
}

/* The name is this VM's by now, so a file that has it was left by a dead one. */
static int listen_privately(int home, const char *name, struct error *error)
{
	mode_t mask = umask(0177);
	int fd = home_listen(home, name, VSOCK_SUFFIX, error);

	if (fd < 0 && unlinkat(home, home_file(name, VSOCK_SUFFIX).text, 0) == 0)
		fd = home_listen(home, name, VSOCK_SUFFIX, error);
	umask(mask);
	return fd;
}

int member_listen_vsock(struct member *member, struct error *error)
{
	int home = home_open(error), fd;

	if (home < 0)
		return -1;
	fd = listen_privately(home, member->name, error);
	close(home);
	return fd;
}
