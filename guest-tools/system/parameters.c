#include "parameters.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *read_line(const char *path)
{
	FILE *file = fopen(path, "re");
	char *line = NULL;
	size_t size = 0;

	if (!file)
		return NULL;
	if (getline(&line, &size, file) > 0) {
		line[strcspn(line, "\n")] = '\0';
	} else {
		free(line);
		line = NULL;
	}
	fclose(file);
	return line;
}

char *after_prefix(char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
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

int parameters_read(struct parameters *parameters)
{
	char *line = read_line("/proc/cmdline"), *rest = line, *word;
	struct words *words = &parameters->kernel;
	int result = 0;

	*parameters = (struct parameters){ 0 };
	while (line && result == 0 && (word = next_word(&rest))) {
		if (words == &parameters->kernel && strcmp(word, "--") == 0)
			words = &parameters->command;
		else
			result = words_add(words, word);
	}
	free(line);
	return result;
}
