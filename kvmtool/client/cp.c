#include "client/cp.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"

/* What a copy of `path` is called inside a folder. It is empty if only the contents are to be copied. */
static const char *last_name(const char *path, char buffer[PATH_MAX])
{
	const char *name;

	snprintf(buffer, PATH_MAX, "%s", path);
	name = basename(buffer);
	return !strcmp(name, "/") || !strcmp(name, ".") || !strcmp(name, "..") ? "" : name;
}

int cp_in(struct guest *guest, const char *from, const char *to, const char *owner, struct error *error)
{
	char buffer[PATH_MAX], request[CP_OWNER_MAX + 1 + 2 * PATH_MAX];
	size_t size = owner ? stpcpy(request, owner) + 1 - request : 0;
	struct stat file;

	size += snprintf(request + size, sizeof(request) - size, "%s%c%s", to, '\0', last_name(from, buffer));
	if (stat(from, &file) < 0)
		return fail(error, "cannot read %s: %s; check the path", from, strerror(errno));
	if (!S_ISREG(file.st_mode) && !S_ISDIR(file.st_mode))
		return fail(error, "%s is neither a file nor a folder; send a stream with lkvm exec -i",
		            from);
	if (guest_open(guest, open_home_or_die(), owner ? AGENT_PUT_AS : AGENT_PUT, request, size, error) < 0)
		return -1;
	return cp_send(&guest->agent, from, error);
}

int cp_out(struct guest *guest, const char *from, const char *to, struct error *error)
{
	char name[PATH_MAX], parent[PATH_MAX], shown[2 * PATH_MAX];
	struct destination destination = { .shown = shown, .needs_folder = to[strlen(to) - 1] == '/' };
	struct stat file = { 0 };

	/* An earlier copy may have left the link there. */
	if (lstat(to, &file) == 0 && S_ISLNK(file.st_mode))
		return fail(error, "%s is a symbolic link; name its target, or for a folder add a slash", to);
	if (S_ISDIR(file.st_mode)) {
		destination.folder = open(to, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		destination.name = last_name(from, name);
		snprintf(shown, sizeof(shown), "%s%s%s", to,
		         destination.needs_folder || !*destination.name ? "" : "/", destination.name);
		destination.needs_folder = false;
	} else {
		copy_text(parent, to);
		destination.folder = open(dirname(parent), O_PATH | O_DIRECTORY | O_CLOEXEC);
		destination.name = last_name(to, name);
		copy_text(shown, to);
	}
	if (destination.folder < 0)
		return fail(error, "cannot write to %s: %s; check the path", to, strerror(errno));
	if (guest_open(guest, open_home_or_die(), AGENT_GET, from, strlen(from), error) < 0)
		return -1;
	return cp_receive(&guest->agent, &destination, error);
}
