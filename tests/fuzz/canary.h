/* A folder that an input must leave as it is. It holds the file "secret". */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

struct canary {
	int fd;
	struct stat folder, file;
};

void canary_plant(struct canary *canary, const char *path);
bool canary_is_intact(const struct canary *canary);

/* This goes by the file's access time, so it is always false on a file system that keeps none. */
bool canary_was_read(const struct canary *canary);
