#include "client/process.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/folder.h"
#include "base/util.h"
#include "storage/journal.h"
#include "storage/layer.h"

/* The files that are read here are far shorter. */
struct proc_text {
	char text[8192];
};

/* In /proc/PID/stat, the four CPU times come after this many fields that follow the program's name. */
enum { FIELDS_BEFORE_TIMES = 11 };

static int open_proc(pid_t pid, const char *name)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static bool read_proc(pid_t pid, const char *name, struct proc_text *into)
{
	int fd = open_proc(pid, name);
	const ssize_t size = fd < 0 ? -1 : read(fd, into->text, sizeof(into->text) - 1);

	into->text[MAX(size, 0)] = '\0';
	fd_close(&fd);
	return size > 0;
}

static int64_t number_after(const struct proc_text *file, const char *label)
{
	const char *found = strstr(file->text, label);

	return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

/*
 * A template's page counts as dirty and private while just one clone maps it, and a live source's counts as
 * anonymous in all its clones. What is both is the VM's own.
 */
bool process_read_memory(pid_t pid, struct process_memory *memory)
{
	int64_t own, own_hugetlb, shared_hugetlb;
	struct proc_text file;

	if (!read_proc(pid, "smaps_rollup", &file))
		return false;
	own = MIN(number_after(&file, "\nPrivate_Dirty:"), number_after(&file, "\nAnonymous:"));
	own_hugetlb = number_after(&file, "\nPrivate_Hugetlb:");
	shared_hugetlb = number_after(&file, "\nShared_Hugetlb:");
	*memory = (struct process_memory){
		.private_kib = own + own_hugetlb,
		.shared_kib = number_after(&file, "\nRss:") - own + shared_hugetlb,
		.proportional_kib = number_after(&file, "\nPss:") + own_hugetlb,
		.proportional_shmem_kib = number_after(&file, "\nPss_Shmem:"),
		.shared_hugetlb_kib = shared_hugetlb,
	};
	return true;
}

int64_t process_page_tables_kib(pid_t pid)
{
	struct proc_text file;

	return read_proc(pid, "status", &file) ? number_after(&file, "\nVmPTE:") : 0;
}

int64_t process_cpu_ms(pid_t pid, bool with_children)
{
	struct proc_text file;
	char *at = read_proc(pid, "stat", &file) ? strrchr(file.text, ')') : NULL;
	int64_t ticks = 0;

	for (int i = 0; at && i <= FIELDS_BEFORE_TIMES; i++)
		at = strchr(at + 1, ' ');
	for (int i = 0; at && i < (with_children ? 4 : 2); i++)
		ticks += strtoll(at, &at, 10);
	return ticks * 1000 / sysconf(_SC_CLK_TCK);
}

struct layer_scan {
	void (*visit)(const struct stat *layer, void *context);
	void *context;
};

/* A layer is in a journal or has no name. Other files that have a name are not opened. */
static int visit_if_layer(int folder, char *name, void *context)
{
	const struct layer_scan *scan = context;
	char target[PATH_MAX] = "";
	struct stat file;
	int fd;

	if (readlinkat(folder, name, target, sizeof(target) - 1) < 0 ||
	    (!strstr(target, " (deleted)") && !strstr(target, JOURNAL_SUFFIX "/")) ||
	    fstatat(folder, name, &file, 0) < 0 || !S_ISREG(file.st_mode))
		return 0;
	fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd >= 0 && layer_is_file(fd))
		scan->visit(&file, scan->context);
	fd_close(&fd);
	return 0;
}

void process_scan_layers(pid_t pid, void (*visit)(const struct stat *layer, void *context), void *context)
{
	int folder = open_proc(pid, "fd");

	if (folder >= 0)
		folder_scan(folder, "[0-9]*", visit_if_layer, &(struct layer_scan){ visit, context });
	fd_close(&folder);
}

struct pid_scan {
	void (*visit)(pid_t pid, void *context);
	void *context;
};

static int visit_pid(int folder, char *name, void *context)
{
	const struct pid_scan *scan = context;

	(void)folder;
	scan->visit((pid_t)strtol(name, NULL, 10), scan->context);
	return 0;
}

void process_scan(void (*visit)(pid_t pid, void *context), void *context)
{
	int folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (folder >= 0)
		folder_scan(folder, "[1-9]*", visit_pid, &(struct pid_scan){ visit, context });
	fd_close(&folder);
}
