#include "command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ending.h"
#include "system.h"

/*
 * Written by the image builder: records "arg=WORD", "env=NAME=VALUE" and finally "cwd=PATH", each ended by a
 * NUL. It is the last file of an initramfs, so it is missing if the kernel ran out of room to unpack.
 */
#define COMMAND_FILE "/etc/hyperfork/command"

static char *duplicate(const char *text)
{
	char *copy = strdup(text);

	if (!copy)
		fail("store", "the command");
	return copy;
}

static void words_add(struct words *words, const char *word)
{
	char **list = reallocarray(words->list, words->count + 2, sizeof(*list));

	if (!list)
		fail("store", "the command");
	list[words->count++] = duplicate(word);
	list[words->count] = NULL;
	words->list = list;
}

/* Cuts the next word out of *rest, or returns NULL. Double quotes group, and are removed. */
static char *next_word(char **rest)
{
	char *word = *rest + strspn(*rest, " \t"), *from = word, *to = word;
	bool quoted = false;

	if (!*word)
		return NULL;
	for (; *from && (quoted || !strchr(" \t", *from)); from++) {
		if (*from == '"')
			quoted = !quoted;
		else
			*to++ = *from;
	}
	*rest = *from ? from + 1 : from;
	*to = '\0';
	return word;
}

bool read_kernel_command_line(struct words *argv)
{
	char *line = read_line("/proc/cmdline"), *rest = line, *word;
	bool read_only = false;

	if (!line)
		return false;
	while ((word = next_word(&rest)) && strcmp(word, "--") != 0) {
		if (strcmp(word, "ro") == 0 || strcmp(word, "rw") == 0)
			read_only = word[1] == 'o';
	}
	while ((word = next_word(&rest)))
		words_add(argv, word);
	free(line);
	return read_only;
}

static void set_variable(char *assignment)
{
	const char *name = strsep(&assignment, "=");

	if (assignment && setenv(name, assignment, 1) < 0)
		fail("set", name);
}

void read_image_command(struct command *command)
{
	const bool replaced = command->argv.count > 0;
	const size_t tag = strlen("arg=");
	FILE *file = fopen(COMMAND_FILE, "re");
	char *record = NULL;
	size_t size = 0;

	while (file && getdelim(&record, &size, '\0', file) > 0) {
		if (strncmp(record, "arg=", tag) == 0 && !replaced)
			words_add(&command->argv, record + tag);
		else if (strncmp(record, "env=", tag) == 0)
			set_variable(record + tag);
		else if (strncmp(record, "cwd=", tag) == 0 && !command->cwd)
			command->cwd = duplicate(record + tag);
	}
	free(record);
	if (file)
		fclose(file);
	if (!command->argv.count || !command->cwd) {
		dprintf(STDERR_FILENO, "init: the image is incomplete; give the VM more memory with -m\n");
		end_vm(STATUS_INIT_FAILED);
	}
}
