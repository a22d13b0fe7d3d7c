/* A forgetful monitor sets the first byte of the file $FORGOTTEN to show that it has left a step out. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char *mark;

/* A confined VM could not open the file. */
__attribute__((constructor)) static void map_mark(void)
{
	int fd = open(getenv("FORGOTTEN") ?: "", O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return;
	mark = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
	close(fd);
}

static bool mark_if_chosen(const char *step)
{
	const char *chosen = getenv("FORGET");

	if (!chosen || !mark || strcmp(chosen, step) != 0)
		return false;
	*mark = '1';
	return true;
}
