#include "protocol/saved_format.h"

#include <assert.h>
#include <elf.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/io.h"
#include "base/util.h"
#include "protocol/host_needs.h"

#define RAM_ALIGNMENT (2 * MIB)
#define MAX_CONTENTS (UINT64_C(1) << 56)

static_assert((int)FORMAT_DISKS == (int)DISKS_MAX, "more disks need a new version of the format");

/* The linker's name for this program's own ELF header. */
extern const Elf64_Ehdr __ehdr_start;

/* Version 2 adds only the architecture, so x86-64 keeps to version 1, which an older lkvm can take too. */
struct preamble preamble_make(enum format_kind kind)
{
	const bool is_first = __ehdr_start.e_machine == EM_X86_64;

	return (struct preamble){ .magic = { 0x89, 'L', 'K', 'V', 'M', '\r', '\n', 0x1a },
		                  .version = is_first ? 1 : FORMAT_VERSION,
		                  .kind = kind,
		                  .machine = is_first ? EM_NONE : __ehdr_start.e_machine };
}

/* Returns NULL for a preamble that no lkvm has written. */
static const char *architecture_of(const struct preamble *preamble)
{
	if (preamble->version == 1 && preamble->machine == EM_NONE)
		return "x86-64";
	return preamble->version > 1 && preamble->machine == EM_AARCH64 ? "arm64" : NULL;
}

static int refuse_foreign(const char *label, const void *start, size_t size, struct error *error)
{
	static const struct {
		const char *magic, *program;
	} packers[] = {
		{ "\x1f\x8b", "gzip" }, { "\xfd\x37zXZ", "xz" },       { "\x28\xb5\x2f\xfd", "zstd" },
		{ "BZh", "bzip2" },     { "\x04\x22\x4d\x18", "lz4" },
	};
	static const struct {
		const char *magic, *what;
	} others[] = {
		{ "PK\x03\x04", "a zip archive; unpack it first" },
		{ "QEVM", "QEMU's saved state, which only QEMU can load" },
		{ "QFI\xfb", "a qcow2 disk image; give a file that lkvm save wrote" },
		{ "\177ELF", "a program or a kernel; boot a kernel with lkvm run" },
		{ "\x89LKVM",
		  "damaged at its start, perhaps by a transfer as text; copy it again as binary" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(packers); i++)
		if (size >= strlen(packers[i].magic) &&
		    !memcmp(start, packers[i].magic, strlen(packers[i].magic)))
			return fail(error,
			            "%s is compressed with %s; pipe it through %s -dc to lkvm restore -",
			            label, packers[i].program, packers[i].program);
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (size >= strlen(others[i].magic) &&
		    !memcmp(start, others[i].magic, strlen(others[i].magic)))
			return fail(error, "%s is %s", label, others[i].what);
	return fail(error,
	            "%s is not a saved VM, or is damaged at its start; give what lkvm save or migrate wrote",
	            label);
}

int preamble_read(const struct input *input, struct preamble *preamble, struct error *error)
{
	const struct preamble ours = preamble_make(FORMAT_FILE);
	int64_t size = input_read(input, preamble, sizeof(*preamble), error);

	if (size < 0)
		return -1;
	if (size == 0)
		return fail(error, "%s is empty; give what lkvm save or migrate wrote", input->label);
	if (memcmp(preamble, &ours, MIN((size_t)size, sizeof(ours.magic))) != 0)
		return refuse_foreign(input->label, preamble, size, error);
	if (size != sizeof(*preamble))
		return fail(error, "%s is truncated in its header; copy or save it again", input->label);
	if (preamble->version > FORMAT_VERSION)
		return fail(error,
		            "%s has format version %u, so it is damaged or needs a newer lkvm than this",
		            input->label, preamble->version);
	if (!architecture_of(preamble) || preamble->kind < FORMAT_FILE ||
	    preamble->kind > FORMAT_ANSWERED_STREAM)
		return fail(error, "%s is damaged in its header; copy or save it again", input->label);
	if (preamble->machine != ours.machine)
		return fail(error, "%s holds an %s VM, and this host is %s; restore it on an %s host",
		            input->label, architecture_of(preamble), architecture_of(&ours),
		            architecture_of(preamble));
	return 0;
}

bool layout_place(struct layout *layout)
{
	layout->at[0] = FORMAT_PAGE;
	for (size_t i = 0; i < SECTIONS; i++) {
		uint64_t alignment = i + 1 == SECTION_RAM ? RAM_ALIGNMENT : FORMAT_PAGE;

		if (layout->size[i] > (i < SECTION_RAM ? FORMAT_MAX_STATE : MAX_CONTENTS))
			return false;
		layout->at[i + 1] = roundup(layout->at[i] + layout->size[i], alignment);
	}
	return true;
}

int64_t input_read(const struct input *input, void *bytes, size_t size, struct error *error)
{
	struct pollfd watched[] = { { input->fd, POLLIN, 0 }, { input->hang_up, POLLRDHUP, 0 } };
	size_t done = 0;

	while (done < size) {
		ssize_t count = -1;

		if (PERSIST(poll(watched, ARRAY_SIZE(watched), -1)) > 0) {
			if (watched[1].revents) {
				error_set(error, "the reading of %s was called off", input->label);
				error->code = ECANCELED;
				return -1;
			}
			count = read(input->fd, (char *)bytes + done, size - done);
		}
		if (count == 0)
			break;
		if (count > 0)
			done += count;
		else if (errno != EINTR && errno != EAGAIN)
			return fail_errno(error, "cannot read %s", input->label);
	}
	return (int64_t)done;
}

int write_sparse(int fd, const void *bytes, size_t size, uint64_t at)
{
	const char *all = bytes;
	size_t start = 0;

	for (size_t end = 0, step; end < size; end += step) {
		step = MIN(size - end, FORMAT_PAGE);
		if (!is_zero(all + end, step))
			continue;
		if (end > start && io_write(fd, all + start, end - start, at + start) < 0)
			return -1;
		start = end + step;
	}
	return size > start ? io_write(fd, all + start, size - start, at + start) : 0;
}
