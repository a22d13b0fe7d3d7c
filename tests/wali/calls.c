/* Calls whose structures or flags are converted, or which arm64 lacks. */
#include "module.h"

SYSCALL(stat, const char *, void *);
SYSCALL(lstat, const char *, void *);
SYSCALL(mkdir, const char *, int);
SYSCALL(rmdir, const char *);
SYSCALL(link, const char *, const char *);
SYSCALL(rename, const char *, const char *);
SYSCALL(unlink, const char *);
SYSCALL(chmod, const char *, int);
SYSCALL(access, const char *, int);
SYSCALL(readlink, const char *, char *, size_t);
SYSCALL(utimensat, int, const char *, const struct time *, int);
SYSCALL(dup2, int, int);
SYSCALL(poll, void *, uint64_t, int);
SYSCALL(select, int, void *, void *, void *, struct time *);
SYSCALL(epoll_create1, int);
SYSCALL(epoll_ctl, int, int, int, void *);
SYSCALL(epoll_pwait, int, void *, int, int, uint64_t *, size_t);
SYSCALL(eventfd, int);
SYSCALL(prctl, int, uint64_t, uint64_t, uint64_t, uint64_t);
SYSCALL(clock_gettime, int, struct time *);
SYSCALL(mlockall, int);

struct status {
	uint64_t device, inode, links;
	uint32_t mode, user, group, padding;
	uint64_t special, size, block_size, blocks;
	struct time accessed, modified, changed;
	uint64_t unused[3], after;
};

static void stat_layout(void)
{
	int file = sys_open("a", O_RDWR | O_CREAT, 0600);
	struct status status = { .after = 7 };

	EXPECT(sys_write(file, "12345", 5), 5);
	EXPECT(sys_chmod("a", 0641) | sys_link("a", "b") | sys_rename("b", "c") | sys_symlink("a", "d"), 0);
	EXPECT(sys_utimensat(file, NULL, (struct time[]){ { 1000, 0 }, { 5000000000, 0 } }, 0), 0);
	EXPECT(sys_stat("d", &status), 0);
	CHECK(status.mode == 0100641 && status.links == 2 && status.size == 5 && status.after == 7);
	CHECK(status.accessed.seconds == 1000 && status.modified.seconds == 5000000000 &&
	      status.block_size >= 512);
	EXPECT(sys_lstat("d", &status), 0);
	EXPECT(status.mode, 0120777);
	EXPECT(sys_stat("/dev/null", &status), 0);
	EXPECT(status.special, 0x103);
}

static void names(void)
{
	char target[8] = "";

	EXPECT(sys_mkdir("folder", 0700) | sys_symlink("folder", "link") | sys_access("link", 7), 0);
	EXPECT(sys_readlink("link", target, sizeof(target)), 6);
	CHECK(same(target, "folder"));
	EXPECT(sys_rmdir("link"), -ENOTDIR);
	EXPECT(sys_unlink("link") | sys_rmdir("folder"), 0);
	EXPECT(sys_access("folder", 0), -ENOENT);
}

static void open_flags(void)
{
	int folder = sys_open(".", O_DIRECTORY | O_NOFOLLOW, 0), ends[2];

	EXPECT(sys_fcntl(folder, 3, 0), O_DIRECTORY | O_NOFOLLOW | O_LARGEFILE);
	EXPECT(sys_open("/dev/null", O_DIRECTORY, 0), -ENOTDIR);
	EXPECT(sys_symlink("/dev/null", "link"), 0);
	EXPECT(sys_openat(folder, "link", O_NOFOLLOW, 0), -ELOOP);
	CHECK(sys_open("link", O_LARGEFILE, 0) >= 0);
	EXPECT(sys_pipe(ends) | sys_fcntl(ends[0], 4, O_DIRECT | O_NONBLOCK), 0);
	EXPECT(sys_fcntl(ends[0], 3, 0), O_DIRECT | O_NONBLOCK);
}

static void descriptors(void)
{
	EXPECT(sys_open("/dev/null", O_RDONLY, 0), 3);
	EXPECT(sys_dup2(3, 3), 3);
	EXPECT(sys_dup2(9, 9), -EBADF);
	EXPECT(sys_dup2(3, 9), 9);
}

static void vectors(void)
{
	char first[3] = "", second[8] = "";
	int ends[2], waiting = 0;

	EXPECT(sys_pipe(ends), 0);
	EXPECT(sys_writev(ends[1], (struct iovec[]){ { "abc", 3 }, { NULL, 0 }, { "de", 2 } }, 3), 5);
	EXPECT(sys_ioctl(ends[0], 0x541b, &waiting), 0);
	EXPECT(waiting, 5);
	EXPECT(sys_readv(ends[0], (struct iovec[]){ { first, 2 }, { second, 7 } }, 2), 5);
	CHECK(same(first, "ab") && same(second, "cde"));
}

static void messages(void)
{
	struct {
		uint64_t size;
		int level, type, file, padding;
	} rights = { 20, SOL_SOCKET, 1, 1, 0 }, got[2] = { 0 };
	struct iovec out = { "hello", 5 }, in = { (char[4]){ 0 }, 3 };
	struct message sent = { .iovecs = &out, .count = 1, .control = &rights, .control_size = 24 };
	struct message received = { got + 1, 16, &in, 1, .control = got, .control_size = 48 };
	uint32_t size = 16;
	int ends[2];

	EXPECT(sys_socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	EXPECT(sys_sendmsg(ends[0], &sent, 0), 5);
	EXPECT(sys_recvmsg(ends[1], &received, 0), 3);
	CHECK(same(in.base, "hel") && received.flags == 0x20 && received.control_size == 24 &&
	      received.name_size == 0);
	CHECK(got[0].size == 20 && got[0].file > ends[1]);
	EXPECT(sys_getsockname(ends[0], got, &size), 0);
	EXPECT(size, 2);
}

static void socket_filter(void)
{
	uint64_t keep_two_bytes = 2ULL << 32 | 6;
	struct {
		uint16_t count;
		void *code;
	} program = { 1, &keep_two_bytes };
	char text[8];
	int ends[2];

	EXPECT(sys_socketpair(AF_UNIX, SOCK_DGRAM, 0, ends), 0);
	EXPECT(sys_setsockopt(ends[1], SOL_SOCKET, 26, &program, sizeof(program)), 0);
	EXPECT(sys_write(ends[0], "hello", 5), 5);
	EXPECT(sys_read(ends[1], text, sizeof(text)), 2);
}

static void epoll_layout(void)
{
	static struct {
		uint32_t events;
		uint64_t data;
	} __attribute__((packed)) events[5000];
	int set = sys_epoll_create1(0);

	for (int i = 0; i < 2; i++) {
		events[0].events = 1;
		events[0].data = 0x1122334455667700 + i;
		EXPECT(sys_epoll_ctl(set, 1, sys_eventfd(1), events), 0);
	}
	EXPECT(sys_epoll_pwait(set, events, 5000, 0, NULL, 8), 2);
	CHECK(events[0].events == 1 && events[1].events == 1 && events[2].events == 0);
	EXPECT(events[0].data + events[1].data, 2 * 0x1122334455667700 + 1);
}

static void timeouts(void)
{
	struct {
		int file;
		short events, returned;
	} watch = { sys_eventfd(0), 1, 0 };
	struct time limit = { 0, 20000 }, before, after;
	uint64_t set = 1 << watch.file;

	EXPECT(sys_clock_gettime(1, &before), 0);
	EXPECT(sys_poll(&watch, 1, 20), 0);
	EXPECT(sys_select(watch.file + 1, &set, NULL, NULL, &limit), 0);
	EXPECT(sys_clock_gettime(1, &after), 0);
	CHECK((after.seconds - before.seconds) * 1000000000 + after.fraction - before.fraction >= 40000000);
	CHECK(set == 0 && limit.fraction == 0);
	watch.events = 4;
	EXPECT(sys_poll(&watch, 1, -1), 1);
	EXPECT(watch.returned, 4);
}

static void requests(void)
{
	struct {
		short type, whence;
		int64_t start, size;
		int owner;
	} lock = { 1, 0, 5, 10, 0 };
	int file = sys_open("locked", O_RDWR | O_CREAT, 0600);
	char name[16] = "";

	EXPECT(sys_fcntl(file, 37, (uintptr_t)&lock), 0);
	lock.start = lock.size = 0;
	EXPECT(sys_fcntl(sys_open("locked", O_RDWR, 0), 36, (uintptr_t)&lock), 0);
	CHECK(lock.start == 5 && lock.size == 10);
	EXPECT(sys_prctl(16, (uintptr_t)name, 0, 0, 0), 0);
	CHECK(same(name, "calls.wasm"));
	EXPECT(sys_mlockall(0), -ENOSYS);
}

CASES(CASE(stat_layout), CASE(names), CASE(open_flags), CASE(descriptors), CASE(vectors), CASE(messages),
      CASE(socket_filter), CASE(epoll_layout), CASE(timeouts), CASE(requests))
