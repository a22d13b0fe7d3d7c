#include "linux/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/fd.h"
#include "base/util.h"

static void close_file(struct file *file)
{
	if (!file->is_own)
		return;
	fd_close(&file->host);
	free(file->path);
	file->is_own = false;
}

struct file *files_make(struct files *files, struct file file)
{
	unsigned int index = 0;

	while (index < files->used && files->open[index].references)
		index++;
	if (index == ARRAY_SIZE(files->open)) {
		close_file(&file);
		return NULL;
	}
	files->used = MAX(files->used, index + 1);
	files->open[index] = file;
	return &files->open[index];
}

void files_set(struct files *files, uint8_t *slot, struct file *file)
{
	if (file)
		file->references++;
	if (*slot && !--files->open[*slot - 1].references)
		close_file(&files->open[*slot - 1]);
	*slot = file ? file - files->open + 1 : 0;
}

long files_add(struct files *files, struct file *file, unsigned int least)
{
	for (unsigned int descriptor = least; file && descriptor < FILES_MAX; descriptor++) {
		if (!files->slots[descriptor]) {
			files_set(files, &files->slots[descriptor], file);
			return descriptor;
		}
	}
	if (file && !file->references)
		close_file(file);
	return -EMFILE;
}

struct file *files_find(struct files *files, uint64_t descriptor)
{
	const uint8_t slot = (uint32_t)descriptor < FILES_MAX ? files->slots[(uint32_t)descriptor] : 0;

	return slot ? &files->open[slot - 1] : NULL;
}

struct file *files_directory(struct files *files)
{
	return &files->open[files->directory - 1];
}

int files_init(struct files *files, const char *directory, struct error *error)
{
	struct file folder = { .kind = FILE_FOLDER, .is_own = true, .host = -1 };
	char path[PATH_MAX] = "";

	for (int stream = 0; stream < FILES_STANDARD; stream++) {
		const struct file file = { .kind = FILE_INPUT + stream,
			                   .references = 1,
			                   .flags = stream ? O_WRONLY : O_RDONLY,
			                   .host = -1 };

		files_add(files, files_make(files, file), stream);
	}
	if (*directory != '/' || !path_join(path, directory))
		return fail(error, "the guest's directory must be an absolute path, not %s", directory);
	folder.path = strdup(path);
	if (!folder.path)
		return fail_errno(error, "cannot copy the guest's directory");
	files_set(files, &files->directory, files_make(files, folder));
	return 0;
}

int files_grant(struct files *files, const struct policy *policy, struct error *error)
{
	static const int modes[] = {
		[VIRTINE_READ] = O_RDONLY, [VIRTINE_WRITE] = O_WRONLY, [VIRTINE_READ | VIRTINE_WRITE] = O_RDWR
	};

	for (size_t i = 0; i < policy->count; i++) {
		const struct virtine_grant *given = &policy->grants[i].given;
		struct file *made, file = { .kind = FILE_DESCRIPTOR,
			                    .flags = modes[given->flags & (VIRTINE_READ | VIRTINE_WRITE)],
			                    .host = given->host_fd,
			                    .grant = &policy->grants[i] };

		if (given->kind != VIRTINE_DESCRIPTOR)
			continue;
		/* A standard stream is replaced in place, since the program may have copies of it. */
		if (given->guest_fd < FILES_STANDARD) {
			file.references = files->open[given->guest_fd].references;
			files->open[given->guest_fd] = file;
			continue;
		}
		made = files_make(files, file);
		if (!made)
			return fail(error, "the guest has no room for descriptor %d", given->guest_fd);
		files_set(files, &files->slots[given->guest_fd], made);
	}
	return 0;
}

void files_disown(struct files *files)
{
	for (unsigned int i = 0; i < files->used; i++)
		files->open[i].is_own = false;
}

void files_close_own(struct files *files)
{
	for (unsigned int i = 0; i < files->used; i++)
		close_file(&files->open[i]);
}
