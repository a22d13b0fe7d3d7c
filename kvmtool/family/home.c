#include "family/home.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/diag.h"
#include "base/folder.h"
#include "base/util.h"

int name_check(const char *name, struct error *error)
{
	json_t *as_json;

	if (!*name || strlen(name) > NAME_MAX_BYTES)
		return fail(error, "a name of %zu bytes cannot be used; give one of 1 to %d", strlen(name),
		            NAME_MAX_BYTES);
	if (strchr(name, '/'))
		return fail(error, "the name '%s' has a slash; choose one without", name);
	if (*name == '.')
		return fail(error, "the name '%s' starts with a dot; choose one that does not", name);
	for (const char *at = name; *at; at++)
		if (iscntrl((unsigned char)*at))
			return fail(error, "the name has a control character; choose one without");
	as_json = json_string(name);
	if (!as_json)
		return fail(error, "the name is not UTF-8; choose one that is");
	json_decref(as_json);
	return 0;
}

struct file_name home_file(const char *name, const char *suffix)
{
	struct file_name file;

	snprintf(file.text, sizeof(file.text), "%.*s%s", NAME_MAX_BYTES, name, suffix);
	return file;
}

struct file_name home_family_stem(uint64_t family)
{
	struct file_name stem;

	snprintf(stem.text, sizeof(stem.text), ".%016" PRIx64, family);
	return stem;
}

uint64_t home_family_of(const char *stem)
{
	return strtoull(stem + 1, NULL, 16);
}

int home_open(struct error *error)
{
	const char *user_home = getenv("HOME");
	char path[PATH_MAX];
	int home;

	if (!user_home || !*user_home)
		return fail(error, "HOME is not set; set it to the folder that is to hold .lkvm");
	snprintf(path, sizeof(path), "%s/.lkvm", user_home);
	if (mkdir(path, 0700) < 0 && errno != EEXIST)
		return fail_errno(error, "HOME must name a writable folder: cannot make %s", path);
	home = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return home < 0 ? fail_errno(error, "cannot open %s", path) : home;
}

void home_lock(int home)
{
	TEMP_FAILURE_RETRY(flock(home, LOCK_EX));
}

void home_unlock(int home)
{
	flock(home, LOCK_UN);
}

struct scan {
	const char *suffix;
	void (*visit)(const char *name, void *context);
	void *context;
};

static int visit_stem(int home, char *name, void *context)
{
	const struct scan *scan = context;
	const ptrdiff_t stem = (ptrdiff_t)strlen(name) - (ptrdiff_t)strlen(scan->suffix);

	(void)home;
	if (stem > 0 && stem <= NAME_MAX_BYTES && !strcmp(name + stem, scan->suffix)) {
		name[stem] = '\0';
		scan->visit(name, scan->context);
	}
	return 0;
}

int home_scan(int home, const char *suffix, void (*visit)(const char *name, void *context), void *context,
              struct error *error)
{
	if (folder_scan(home, "*", visit_stem, &(struct scan){ suffix, visit, context }) < 0)
		return fail_errno(error, "cannot read $HOME/.lkvm");
	return 0;
}

/* Going through the descriptor keeps the path within a socket address, however long HOME is. */
static int open_socket(int home, const char *name, const char *suffix, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d/%s", home,
	         home_file(name, suffix).text);
	return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int home_connect(int home, const char *name, const char *suffix)
{
	struct sockaddr_un address;
	int fd = open_socket(home, name, suffix, &address);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return fd;
	close(fd);
	return -1;
}

/* A keeper holds the lock from bind to listen, so a refusal under the lock is final. */
int home_connect_or_delete(int home, const char *name, const char *suffix)
{
	int fd = home_connect(home, name, suffix), code;

	if (fd >= 0 || errno != ECONNREFUSED)
		return fd;
	home_lock(home);
	fd = home_connect(home, name, suffix);
	code = errno;
	if (fd < 0 && code == ECONNREFUSED) {
		unlinkat(home, home_file(name, suffix).text, 0);
		if (!strcmp(suffix, SOCKET_SUFFIX))
			unlinkat(home, home_file(name, VSOCK_SUFFIX).text, 0);
	}
	home_unlock(home);
	errno = code;
	return fd;
}

int home_listen(int home, const char *name, const char *suffix, struct error *error)
{
	struct sockaddr_un address;
	int fd = open_socket(home, name, suffix, &address);
	bool bound = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0;

	if (bound && listen(fd, SOMAXCONN) == 0)
		return fd;
	error_set_errno(error, "cannot make the socket $HOME/.lkvm/%s%s", name, suffix);
	if (bound)
		unlinkat(home, home_file(name, suffix).text, 0);
	if (fd >= 0)
		close(fd);
	return -1;
}

int open_home_or_die(void)
{
	struct error error;
	int home = home_open(&error);

	if (home < 0)
		die_of(&error);
	return home;
}

int name_numbered(char name[NAME_SIZE], const char *base, uint32_t index, struct error *error)
{
	if (snprintf(name, NAME_SIZE, "%s-%u", base, index) >= NAME_SIZE)
		return fail(error, "the name '%s-%u' is over %d bytes; choose a shorter one", base, index,
		            NAME_MAX_BYTES);
	return 0;
}
