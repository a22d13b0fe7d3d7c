#include "layer.h"

#include <fcntl.h>
#include <fts.h>
#include <limits.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <tar.h>
#include <unistd.h>

#include "check.h"

#define WHITEOUT ".wh."
#define OPAQUE ".wh..wh..opq"
#define CAPABILITY "security.capability"
#define PAX_TYPE 'x'

enum { BLOCK = 512 };

/* The fields of a ustar header that are used here, by offset. All else is in the pax header before it. */
enum { MODE_AT = 100, SIZE_AT = 124, CHECKSUM_AT = 148, CHECKSUM_SIZE = 8, TYPE_AT = 156, MAGIC_AT = 257 };

struct member {
	const char *name, *target;
	char type;
	off_t size;
	const struct stat *status;
	char capability[64];
	ssize_t capability_size;
};

struct first_name {
	ino_t inode;
	char name[];
};

static void pad(FILE *archive, off_t size)
{
	for (; size % BLOCK; size++)
		fputc(0, archive);
}

static void write_ustar_header(FILE *archive, char type, mode_t mode, unsigned int size)
{
	char block[BLOCK] = "entry";
	unsigned int sum = 0;

	snprintf(block + MODE_AT, 8, "%07o", mode & ALLPERMS);
	snprintf(block + SIZE_AT, 12, "%011o", size);
	block[TYPE_AT] = type;
	memcpy(block + MAGIC_AT, TMAGIC "\0" TVERSION, TMAGLEN + TVERSLEN);
	memset(block + CHECKSUM_AT, ' ', CHECKSUM_SIZE);
	for (size_t i = 0; i < BLOCK; i++)
		sum += (unsigned char)block[i];
	snprintf(block + CHECKSUM_AT, CHECKSUM_SIZE, "%06o", sum);
	fwrite(block, BLOCK, 1, archive);
}

/* A record is "LENGTH KEY=VALUE\n", where the length counts its own digits. */
static void add_bytes(FILE *records, const char *key, const char *value, size_t size)
{
	const size_t rest = strlen(key) + size + strlen(" =\n");
	const int digits = snprintf(NULL, 0, "%zu", rest + snprintf(NULL, 0, "%zu", rest));

	fprintf(records, "%zu %s=", rest + digits, key);
	fwrite(value, size, 1, records);
	fputc('\n', records);
}

static void add_number(FILE *records, const char *key, long long number)
{
	char text[24];

	add_bytes(records, key, text, snprintf(text, sizeof(text), "%lld", number));
}

static void write_header(FILE *archive, const struct member *member)
{
	char *text;
	size_t size;
	FILE *records = open_memstream(&text, &size);

	check(records ? 0 : -1, "describe", member->name);
	add_bytes(records, "path", member->name, strlen(member->name));
	if (member->target)
		add_bytes(records, "linkpath", member->target, strlen(member->target));
	add_number(records, "size", member->size);
	add_number(records, "uid", member->status->st_uid);
	add_number(records, "gid", member->status->st_gid);
	add_number(records, "mtime", member->status->st_mtime);
	if (member->capability_size > 0)
		add_bytes(records, "SCHILY.xattr." CAPABILITY, member->capability, member->capability_size);
	check(fclose(records), "describe", member->name);
	write_ustar_header(archive, PAX_TYPE, 0, size);
	fwrite(text, size, 1, archive);
	pad(archive, (off_t)size);
	write_ustar_header(archive, member->type, member->status->st_mode, 0);
	free(text);
}

static void write_contents(FILE *archive, const char *path, off_t size)
{
	static char bytes[1 << 17];
	const int fd = (int)check(open(path, O_RDONLY), "open", path);
	long got;

	while ((got = check(read(fd, bytes, sizeof(bytes)), "read", path)) > 0)
		check(fwrite(bytes, got, 1, archive) ? 0 : -1, "hand back", path);
	close(fd);
	pad(archive, size);
}

static int compare_inodes(const void *one, const void *other)
{
	const ino_t left = ((const struct first_name *)one)->inode;
	const ino_t right = ((const struct first_name *)other)->inode;

	return (left > right) - (left < right);
}

/* Returns the name under which a file with several is already in the archive, or NULL. */
static const char *earlier_name(void **seen, const struct member *member)
{
	const size_t size = strlen(member->name) + 1;
	struct first_name *own, **found;

	if (member->status->st_nlink < 2)
		return NULL;
	own = malloc(sizeof(*own) + size);
	if (!own)
		err(STATUS_STEP_BROKEN, "cannot remember %s", member->name);
	own->inode = member->status->st_ino;
	memcpy(own->name, member->name, size);
	found = tsearch(own, seen, compare_inodes);
	if (!found)
		err(STATUS_STEP_BROKEN, "cannot remember %s", member->name);
	if (*found == own)
		return NULL;
	free(own);
	return (*found)->name;
}

/* Writes an empty file, named by the first `length` bytes of the member's name and two more parts. */
static void write_marker(FILE *archive, struct member member, size_t length, const char *mark,
                         const char *rest)
{
	char *name;

	check(asprintf(&name, "%.*s%s%s", (int)length, member.name, mark, rest), "describe", member.name);
	member.name = name;
	member.type = REGTYPE;
	write_header(archive, &member);
	free(name);
}

static void write_file(FILE *archive, struct member member, void **seen)
{
	member.target = earlier_name(seen, &member);
	member.type = member.target ? LNKTYPE : REGTYPE;
	member.size = member.target ? 0 : member.status->st_size;
	member.capability_size =
		getxattr(member.name, CAPABILITY, member.capability, sizeof(member.capability));
	write_header(archive, &member);
	if (member.size)
		write_contents(archive, member.name, member.size);
}

/* overlayfs marks a deleted name with the device 0:0, and a folder that hides a lower one with an attribute.
 */
static void write_member(FILE *archive, const FTSENT *found, void **seen)
{
	struct member member = { found->fts_path, .status = found->fts_statp };
	const mode_t mode = member.status->st_mode;
	char target[PATH_MAX] = "", opaque = 0;

	if (S_ISREG(mode)) {
		write_file(archive, member, seen);
	} else if (S_ISLNK(mode)) {
		check(readlink(member.name, target, sizeof(target) - 1), "read", member.name);
		member.target = target;
		member.type = SYMTYPE;
		write_header(archive, &member);
	} else if (S_ISDIR(mode) || S_ISFIFO(mode)) {
		member.type = S_ISDIR(mode) ? DIRTYPE : FIFOTYPE;
		write_header(archive, &member);
		if (getxattr(member.name, "trusted.overlay.opaque", &opaque, 1) == 1 && opaque == 'y')
			write_marker(archive, member, found->fts_pathlen, "/", OPAQUE);
	} else {
		/* A socket or a real device is not kept, but it too may have replaced something that was. */
		write_marker(archive, member, found->fts_pathlen - found->fts_namelen, WHITEOUT,
		             found->fts_name);
	}
}

static int compare_names(const FTSENT **one, const FTSENT **other)
{
	return strcmp((*one)->fts_name, (*other)->fts_name);
}

void layer_write(const char *folder, FILE *archive)
{
	const FTSENT *found;
	void *seen = NULL;
	FTS *walk;

	check(chdir(folder), "enter the folder of step", folder);
	walk = fts_open((char *[]){ ".", NULL }, FTS_PHYSICAL | FTS_NOCHDIR, compare_names);
	check(walk ? 0 : -1, "read the folder of step", folder);
	while ((found = fts_read(walk))) {
		if (found->fts_errno)
			errx(STATUS_STEP_BROKEN, "cannot read %s: %s", found->fts_path,
			     strerror(found->fts_errno));
		if (found->fts_info != FTS_DP)
			write_member(archive, found, &seen);
	}
	fts_close(walk);
	tdestroy(seen, free);
}
