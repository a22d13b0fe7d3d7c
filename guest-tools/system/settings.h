/* What the image says about itself, for init and the agent. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct words {
	char **list; /* ended by NULL */
	size_t count;
};

struct settings {
	struct words command, environment;
	struct words agent; /* how init starts it; empty for the usual way */
	char *user;         /* of commands, or NULL for root */
	char *cwd;          /* NULL if the image has no settings, or only a part of them */
	bool command_is_init, command_is_default_shell;
	bool init_starts_agent; /* the image's own init does */
	bool keeps_resolver, keeps_host_name_file;
	bool tmp_is_ram;
};

/* These fail with -1 for lack of memory alone. */
int words_add(struct words *words, const char *word);
int settings_read(struct settings *settings);
int settings_set_environment(const struct settings *settings);
