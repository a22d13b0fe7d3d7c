#include "base/folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>

int folder_scan(int folder, const char *pattern, int (*visit)(int folder, char *name, void *context),
                void *context)
{
	struct dirent **entries;
	const int count = scandirat(folder, ".", &entries, NULL, versionsort);
	int result = 0;

	if (count < 0)
		return -1;
	for (int i = 0; i < count; i++) {
		if (result == 0 && fnmatch(pattern, entries[i]->d_name, 0) == 0)
			result = visit(folder, entries[i]->d_name, context);
		free(entries[i]);
	}
	free(entries);
	return result;
}
