#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "cli/commands.h"
#include "client/cp.h"
#include "client/guest.h"

enum { OWNER_MAX = 512 };

struct place {
	const char *vm; /* NULL for the host */
	char *path;
};

/* A name may have colons but no slash, and cannot start with a dot. */
static struct place parse_place(const struct syntax *syntax, char *word)
{
	char *colon = *word == '.' ? NULL : memrchr(word, ':', strcspn(word, "/"));
	struct place place = { colon ? word : NULL, colon ? colon + 1 : word };

	if (!*place.path)
		usage_error(syntax, "'%s' has no path", word);
	if (strlen(place.path) >= PATH_MAX)
		usage_error(syntax, "a path can have at most %d bytes", PATH_MAX - 1);
	if (colon)
		*colon = '\0';
	return place;
}

/* What a copy of `path` is called inside a folder. It is empty if only the contents are to be copied. */
static const char *last_name(const char *path, char buffer[PATH_MAX])
{
	const char *name;

	snprintf(buffer, PATH_MAX, "%s", path);
	name = basename(buffer);
	return !strcmp(name, "/") || !strcmp(name, ".") || !strcmp(name, "..") ? "" : name;
}

static int copy_in(struct guest *guest, const char *from, const char *to, const char *owner,
                   struct error *error)
{
	char buffer[PATH_MAX], request[OWNER_MAX + 1 + 2 * PATH_MAX];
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

static int copy_out(struct guest *guest, const char *from, const char *to, struct error *error)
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

int command_cp(int argc, char **argv)
{
	const char *owner = NULL;
	const struct flag flags[] = {
		{ 0, "chown", "USER[:GROUP]", "the guest's user who is to own the copy (default root)",
		  .text = &owner },
		{ 0 },
	};
	const struct syntax syntax = { "cp",
		                       "([--chown USER] SOURCE NAME:DESTINATION | NAME:SOURCE DESTINATION)",
		                       flags, NULL };
	char **words = options_parse_leading(&syntax, argc, argv);
	struct place from, to;
	struct guest guest;
	struct error error;

	if (argv + argc - words != 2)
		usage_error(&syntax, "give one source and one destination");
	from = parse_place(&syntax, words[0]);
	to = parse_place(&syntax, words[1]);
	if (!from.vm == !to.vm)
		usage_error(&syntax,
		            "give one path as NAME:PATH, and start the host's with ./ if it has a colon");
	if (owner && from.vm)
		usage_error(&syntax, "--chown is for a copy into a guest; one out of it is yours");
	if (owner && strlen(owner) > OWNER_MAX)
		usage_error(&syntax, "--chown takes at most %d bytes", OWNER_MAX);
	guest = (struct guest){ { -1, from.vm ? from.vm : to.vm, AGENT_NO_DEADLINE }, -1, -1 };
	if ((from.vm ? copy_out(&guest, from.path, to.path, &error)
	             : copy_in(&guest, from.path, to.path, owner, &error)) < 0)
		return guest_complain(&guest, &error);
	return 0;
}
