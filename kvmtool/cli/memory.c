#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/commands.h"

static void take_field(const char *line, const char *label, long long *kib)
{
	if (!strncmp(line, label, strlen(label)))
		*kib = strtoll(line + strlen(label), NULL, 10);
}

/*
 * A template's page counts as dirty and private while just one clone maps it, and a live source's counts as
 * anonymous in all its clones. What is both is the VM's own.
 */
void describe_memory(json_t *vm)
{
	long long dirty = -1, anonymous = -1, huge = 0;
	char path[48], line[256];
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%lld/smaps_rollup",
	         json_integer_value(json_object_get(vm, "pid")));
	file = fopen(path, "re");
	if (!file)
		return;
	while (fgets(line, sizeof(line), file)) {
		take_field(line, "Private_Dirty:", &dirty);
		take_field(line, "Anonymous:", &anonymous);
		take_field(line, "Private_Hugetlb:", &huge);
	}
	fclose(file);
	if (MIN(dirty, anonymous) >= 0)
		json_object_set_new(vm, "private_kib", json_integer(MIN(dirty, anonymous) + huge));
}
