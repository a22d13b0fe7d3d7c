#include "storage/image.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/util.h"
#include "storage/fingerprint.h"

/*
 * Readers share the first byte. A writer takes the first WRITER_BYTES, which covers the bytes that QEMU
 * locks too. The byte after them is shared by all who can still read the image for a guest.
 */
enum { WRITER_BYTES = 256, IN_USE_BYTE = WRITER_BYTES };

#define QCOW_MAGIC "QFI\xfb"

/* Our part of the header ends with the lowest byte of the incompatible features. */
enum { QCOW_BACKING_FILE = 8, QCOW_HEADER = 80, QCOW_DATA_FILE = 1 << 2 };

/* O_NONBLOCK is for a FIFO that is named by mistake. */
static int open_again(const struct image *image, int flags)
{
	int fd = open(image->path, flags | O_NONBLOCK | O_CLOEXEC);
	struct stat status;

	if (fd >= 0 && (fstat(fd, &status) < 0 || status.st_dev != image->status.st_dev ||
	                status.st_ino != image->status.st_ino || fcntl(fd, F_SETFL, flags & O_DIRECT) < 0)) {
		fd_close(&fd);
		errno = ESTALE;
	}
	return fd;
}

static void quote_for_shell(char *to, size_t room, const char *text)
{
	size_t used = 0;

	to[used++] = '\'';
	for (; *text && used + sizeof("'\\'''") <= room; text++)
		used += *text == '\'' ? sprintf(to + used, "'\\''") : sprintf(to + used, "%c", *text);
	sprintf(to + used, "'");
}

static int check_contents(struct image *image, struct error *error)
{
	off_t size = lseek(image->reader.fd, 0, SEEK_END);
	char quoted[sizeof(error->text)];
	uint8_t start[QCOW_HEADER] = "";

	if (size < 0 || pread(image->reader.fd, start, sizeof(start), 0) < 0)
		return fail_errno(error, "cannot read the disk %s", image->path);
	if (!memcmp(start, QCOW_MAGIC, strlen(QCOW_MAGIC))) {
		/* A guest may have written this header, to be given one of the host's files. */
		if (memcmp(start + QCOW_BACKING_FILE, &(uint64_t){ 0 }, sizeof(uint64_t)) != 0 ||
		    start[QCOW_HEADER - 1] & QCOW_DATA_FILE)
			return fail(
				error,
				"a disk must be raw, and %s is a qcow2 file that names another file, which converting would copy in; see which with qemu-img info, and if you trust that, use qemu-img convert -O raw",
				image->path);
		quote_for_shell(quoted, sizeof(quoted), image->path);
		return fail(
			error,
			"a disk must be raw, not qcow2; convert it with: qemu-img convert -O raw %s raw.img",
			quoted);
	}
	if (size < SECTOR || (uint64_t)size > IMAGE_MAX_SIZE)
		return fail(error, "the disk %s has %jd bytes; give -d an image of %d bytes to %d TiB",
		            image->path, (intmax_t)size, SECTOR, (int)(IMAGE_MAX_SIZE >> 40));
	image->size = size - size % SECTOR;
	return 0;
}

int image_open_writer(struct image *image, struct error *error)
{
	image->writer.fd = open_again(image, O_RDWR);
	if (image->writer.fd < 0)
		return fail_errno(error, "cannot write to the disk %s", image->path);
	image->identity = fingerprint_identity(image);
	return 0;
}

static int open_direct(struct image *image, bool writable, struct error *error)
{
	if ((image->reader.direct = open_again(image, O_RDONLY | O_DIRECT)) >= 0 &&
	    (!writable || (image->writer.direct = open_again(image, O_RDWR | O_DIRECT)) >= 0))
		return 0;
	return fail(error, "cannot open the disk %s for direct I/O: %s; leave out ,direct", image->path,
	            strerror(errno));
}

int image_open(struct image *image, const char *path, bool writable, bool direct, struct error *error)
{
	*image = (struct image){ .reader = { -1, -1 }, .writer = { -1, -1 }, .exclusive = -1 };
	image->path = realpath(path, NULL);
	if (!image->path || stat(image->path, &image->status) < 0)
		return fail(error, "cannot open the disk %s: %s; check the path given to -d", path,
		            strerror(errno));
	if (!S_ISREG(image->status.st_mode) && !S_ISBLK(image->status.st_mode))
		return fail(error, "the disk %s is not a file or a block device; give -d a raw image", path);
	image->reader.fd = open_again(image, O_RDONLY);
	if (image->reader.fd < 0)
		return fail_errno(error, "cannot open the disk %s", path);
	if (check_contents(image, error) < 0)
		return -1;
	if (writable && image_open_writer(image, error) < 0)
		return fail(error, "cannot write to the disk %s: %s; add ,cow or ,ro to leave it unchanged",
		            path, strerror(errno));
	return direct ? open_direct(image, writable, error) : 0;
}

int image_open_part(struct image *image, int fd, uint64_t start, uint64_t size, struct error *error)
{
	*image = (struct image){
		.start = start, .size = size, .reader = { -1, -1 }, .writer = { -1, -1 }, .exclusive = -1
	};
	image->reader.fd = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
	                                                                : io_reopen_for_reading(fd);
	return image->reader.fd < 0 ? fail_errno(error, "cannot open a saved disk") : 0;
}

static int set_lock(int fd, short type, off_t start, off_t length)
{
	return fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = type, .l_start = start, .l_len = length });
}

static struct flock find_lock(int fd, off_t byte)
{
	struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	fcntl(fd, F_OFD_GETLK, &lock);
	return lock;
}

static int fail_in_use(const struct image *image, struct error *error)
{
	error_set(error,
	          "the disk %s is in use by another VM or program; end that and its clones, or share the "
	          "image by giving every VM ,cow or ,ro",
	          image->path);
	error->code = EBUSY;
	return -1;
}

static int fail_to_lock(const struct image *image, struct error *error)
{
	struct flock holder;

	if (errno != EAGAIN && errno != EACCES)
		return fail(error, "cannot lock the disk %s: %s; move it to a file system that has locks",
		            image->path, strerror(errno));
	holder = find_lock(image->reader.fd, 0);
	fail_in_use(image, error);
	if (holder.l_type == F_WRLCK && holder.l_len == WRITER_BYTES &&
	    find_lock(image->reader.fd, IN_USE_BYTE).l_type == F_UNLCK)
		error->code = EINPROGRESS;
	return -1;
}

/* A lock with no pid belongs to an open description, as ours and QEMU's do. */
int image_check_replaceable(int folder, const char *name, const char *shown, struct error *error)
{
	struct flock lock = { .l_type = F_WRLCK, .l_len = IN_USE_BYTE + 1 };
	int fd = openat(folder, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	const bool is_used =
		fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && lock.l_pid == -1;

	fd_close(&fd);
	return is_used ? fail(error,
	                      "%s is in use by a VM; name another file, or stop that VM and its clones",
	                      shown)
	               : 0;
}

bool image_is_in_use(const struct image *image)
{
	return find_lock(image->writer.fd, IN_USE_BYTE).l_type != F_UNLCK;
}

void image_unlock_writer(const struct image *image)
{
	set_lock(image->writer.fd, F_UNLCK, 0, WRITER_BYTES);
}

/* Clones that have lost their keeper hold only the mark of use. */
int image_lock_for_writing(struct image *image, struct error *error)
{
	if (set_lock(image->writer.fd, F_WRLCK, 0, WRITER_BYTES) < 0)
		return fail_to_lock(image, error);
	if (S_ISBLK(image->status.st_mode) && image->exclusive < 0)
		image->exclusive = open_again(image, O_RDONLY | O_EXCL);
	if (!image_is_in_use(image) && (!S_ISBLK(image->status.st_mode) || image->exclusive >= 0))
		return 0;
	image_unlock_writer(image);
	return fail_in_use(image, error);
}

int image_lock_for_reading(const struct image *image, struct error *error)
{
	return set_lock(image->reader.fd, F_RDLCK, 0, 1) < 0 ? fail_to_lock(image, error) : 0;
}

void image_unlock_reader(const struct image *image)
{
	set_lock(image->reader.fd, F_UNLCK, 0, 1);
}

int image_mark_in_use(const struct image *image, struct error *error)
{
	return set_lock(image->reader.fd, F_RDLCK, IN_USE_BYTE, 1) < 0 ? fail_to_lock(image, error) : 0;
}

void image_close_writer(struct image *image)
{
	fd_close(&image->exclusive);
	backing_close(&image->writer);
}
