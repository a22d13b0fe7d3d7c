#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "client/cp.h"
#include "client/guest.h"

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
	if (owner && strlen(owner) > CP_OWNER_MAX)
		usage_error(&syntax, "--chown takes at most %d bytes", CP_OWNER_MAX);
	guest = (struct guest){ { -1, from.vm ? from.vm : to.vm, AGENT_NO_DEADLINE }, -1, -1 };
	if ((from.vm ? cp_out(&guest, from.path, to.path, &error)
	             : cp_in(&guest, from.path, to.path, owner, &error)) < 0)
		return guest_complain(&guest, &error);
	return 0;
}
