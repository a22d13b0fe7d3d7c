#include "family/names.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"

static int fail_taken(const char *name, struct error *error)
{
	return fail(error, "the name '%s' is taken by a live VM; stop it, or choose another", name);
}

/* A socket that accepts connections without a record belongs to some other kvmtool. */
static int remove_stale_socket(int home, const char *name, struct error *error)
{
	int fd;

	if (faccessat(home, home_file(name, SOCKET_SUFFIX).text, F_OK, 0) < 0)
		return 0;
	fd = home_connect(home, name, SOCKET_SUFFIX);
	if (fd >= 0 || errno == EAGAIN) {
		fd_close(&fd);
		return fail_taken(name, error);
	}
	if (errno != ECONNREFUSED && errno != ENOENT)
		return fail_errno(error, "cannot tell whether the name '%s' is free", name);
	unlinkat(home, home_file(name, SOCKET_SUFFIX).text, 0);
	return 0;
}

/* A record that cannot be read leaves the socket to decide. */
int name_check_free(int home, const char *name, struct error *error)
{
	struct record record;
	struct error ignored;
	int fd;

	if (name_check(name, error) < 0)
		return -1;
	fd = record_open(home, name, &record, &ignored);
	if (fd >= 0) {
		close(fd);
		if (!record.ending.at)
			return fail_taken(name, error);
	}
	return remove_stale_socket(home, name, error);
}

/* The name is free, so a file that has it was left by a dead VM. */
static int listen_for_vsock(int home, const char *name, struct error *error)
{
	int fd = home_listen(home, name, VSOCK_SUFFIX, error);

	if (fd < 0 && unlinkat(home, home_file(name, VSOCK_SUFFIX).text, 0) == 0)
		fd = home_listen(home, name, VSOCK_SUFFIX, error);
	return fd;
}

/* The sockets come first, so that whoever finds a live record can also connect. */
int name_claim(int home, struct record *record, bool vsock, int fds[MEMBER_FILES], struct error *error)
{
	fds[FILE_VSOCK] = -1;
	if (name_check_free(home, record->name, error) < 0 ||
	    (fds[FILE_CONTROL] = home_listen(home, record->name, SOCKET_SUFFIX, error)) < 0)
		return -1;
	if ((!vsock || (fds[FILE_VSOCK] = listen_for_vsock(home, record->name, error)) >= 0) &&
	    (fds[FILE_RECORD] = record_create(home, record, error)) >= 0)
		return 0;
	name_remove_sockets(home, record->name);
	fd_close(&fds[FILE_CONTROL]);
	fd_close(&fds[FILE_VSOCK]);
	return -1;
}

void name_remove_sockets(int home, const char *name)
{
	unlinkat(home, home_file(name, SOCKET_SUFFIX).text, 0);
	unlinkat(home, home_file(name, VSOCK_SUFFIX).text, 0);
}
