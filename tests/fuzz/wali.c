/*
 * The translation of a WALI module's arguments. An input is a list of calls, each a name with a NUL after it,
 * six arguments of 64 bits, and a piece with its size in 16 bits that is first written to the module's
 * memory.
 *
 * This file is the kernel. From what Linux's manual says of each call, and not from the runtime's table, it
 * knows which bytes a call would touch. Those must be the module's, or a copy that the runtime made. Mappings
 * are real.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "../../guest-tools/wali/arguments.h"
#include "../../guest-tools/wali/kernel.h"
#include "../../guest-tools/wali/mapping.h"
#include "../../guest-tools/wali/memory.h"
#include "../../guest-tools/wali/signals.h"

#define require(condition)                                                                                   \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))

enum { PIECE_ADDRESS = 0x100, FIRST_PAGES = 2, MOST_PAGES = 64, STACK_REACH = 1 << 20 };

wasmtime_error_t *wasmtime_memorytype_new(uint64_t, bool, uint64_t, bool, bool, uint8_t,
                                          wasm_memorytype_t **);
void wasmtime_sharedmemory_delete(wasmtime_sharedmemory_t *);

/* For each argument: s is a string, a digit names the argument that counts its bytes, and a capital has a
 * size. */
static const struct use {
	long number;
	const char *arguments;
} uses[] = {
	/* clang-format off */
	{ SYS_read, "-2" }, { SYS_write, "-2" }, { SYS_pread64, "-2" }, { SYS_pwrite64, "-2" }, { SYS_sendfile, "--L" },
	{ SYS_openat, "-s" }, { SYS_pipe2, "L" }, { SYS_truncate, "s" }, { SYS_getdents64, "-2" }, { SYS_memfd_create, "s" },
	{ SYS_newfstatat, "-sS" }, { SYS_fstat, "-S" }, { SYS_statx, "-s--X" }, { SYS_statfs, "sF" }, { SYS_fstatfs, "-F" },
	{ SYS_faccessat, "-s" }, { SYS_faccessat2, "-s" }, { SYS_getcwd, "1" }, { SYS_chdir, "s" }, { SYS_chroot, "s" },
	{ SYS_mkdirat, "-s" }, { SYS_mknodat, "-s" }, { SYS_unlinkat, "-s" }, { SYS_renameat2, "-s-s" }, { SYS_linkat, "-s-s" },
	{ SYS_symlinkat, "s-s" }, { SYS_readlinkat, "-s3" }, { SYS_fchmodat, "-s" }, { SYS_fchownat, "-s" },
	{ SYS_utimensat, "-sV" }, { SYS_ppoll, "--TL" }, { SYS_pselect6, "----TT" }, { SYS_epoll_ctl, "---E" },
	{ SYS_epoll_pwait, "----L" }, { SYS_futex, "I---I" }, { SYS_socketpair, "---L" }, { SYS_bind, "-2" },
	{ SYS_connect, "-2" }, { SYS_sendto, "-2--5" }, { SYS_recvfrom, "-2" }, { SYS_setsockopt, "---4" },
	{ SYS_rt_sigaction, "-VV" }, { SYS_rt_sigprocmask, "-LL" }, { SYS_rt_sigpending, "1" }, { SYS_rt_sigsuspend, "L" },
	{ SYS_rt_sigtimedwait, "LNT" }, { SYS_signalfd4, "-2" }, { SYS_clock_getres, "-T" }, { SYS_gettimeofday, "TL" },
	{ SYS_nanosleep, "TT" }, { SYS_clock_nanosleep, "--TT" }, { SYS_getitimer, "-V" }, { SYS_setitimer, "-VV" },
	{ SYS_timerfd_settime, "--VV" }, { SYS_timerfd_gettime, "-V" }, { SYS_times, "V" }, { SYS_execve, "s" },
	{ SYS_wait4, "-I-R" }, { SYS_sched_getaffinity, "--1" }, { SYS_getrlimit, "-T" }, { SYS_setrlimit, "-T" },
	{ SYS_prlimit64, "--TT" }, { SYS_getrusage, "-R" }, { SYS_getresuid, "III" }, { SYS_getresgid, "III" },
	{ SYS_uname, "U" }, { SYS_sysinfo, "Y" }, { SYS_getrandom, "1" },
	/* clang-format on */
};

static const size_t sizes[] = { ['I'] = 4,
	                        ['L'] = 8,
	                        ['T'] = 16,
	                        ['V'] = 32,
	                        ['Y'] = 112,
	                        ['F'] = 120,
	                        ['N'] = 128,
	                        ['R'] = 144,
	                        ['X'] = 256,
	                        ['U'] = 390,
	                        ['S'] = sizeof(struct stat),
	                        ['E'] = sizeof(struct epoll_event) };

/* These would end, fork or stop the fuzzer. They pass nothing to the kernel. */
static const char skipped[] = " SYS_fork SYS_exit __wasm_thread_spawn setjmp sigsetjmp longjmp ";

static const char *stack_top;
static long outcome;

/* Returns whether it is a copy on the runtime's stack. ASan then checks its size. */
static bool touch(long pointer, uint64_t size)
{
	static char scratch[65536];
	uint64_t offset = pointer - (long)memory_base();

	if (pointer == MEMORY_OUTSIDE)
		outcome = -EFAULT;
	if (!pointer || pointer == MEMORY_OUTSIDE)
		return false;
	if (offset < MEMORY_RESERVED) {
		require(!size || offset + size <= memory_size());
		return false;
	}
	require(size <= sizeof(scratch));
	require((uintptr_t)stack_top - pointer < STACK_REACH ||
	        __asan_addr_is_in_fake_stack(__asan_get_current_fake_stack(), (void *)pointer, NULL, NULL));
	memcpy(scratch, (void *)pointer, size);
	return true;
}

static void touch_in_module(const void *pointer, uint64_t size)
{
	require(!touch((long)pointer, size));
}

static void touch_iovecs(const struct iovec *iovecs, size_t count)
{
	require(touch((long)iovecs, count * sizeof(*iovecs)));
	for (size_t i = 0; i < count; i++)
		touch_in_module(iovecs[i].iov_base, iovecs[i].iov_len);
}

static void touch_sized(long buffer, long size)
{
	if (touch(size, sizeof(socklen_t)))
		touch_in_module((void *)buffer, *(socklen_t *)size);
	else
		require(!size && !buffer);
}

static void touch_strings(char *const *list)
{
	for (; *list; list++)
		touch_in_module(*list, 1);
}

static void touch_others(long number, const long *a)
{
	const struct msghdr *message = (void *)a[1];

	switch (number) {
	case SYS_readv:
	case SYS_writev:
	case SYS_preadv:
	case SYS_pwritev:
		return touch_iovecs((void *)a[1], (uint32_t)a[2]);
	case SYS_sendmsg:
	case SYS_recvmsg:
		require(touch(a[1], sizeof(*message)));
		touch_in_module(message->msg_name, message->msg_namelen);
		touch_in_module(message->msg_control, message->msg_controllen);
		return touch_iovecs(message->msg_iov, message->msg_iovlen);
	case SYS_accept:
	case SYS_accept4:
	case SYS_getsockname:
	case SYS_getpeername:
		return touch_sized(a[1], a[2]);
	case SYS_recvfrom:
		return touch_sized(a[4], a[5]);
	case SYS_getsockopt:
		return touch_sized(a[3], a[4]);
	case SYS_setsockopt:
		if ((int)a[1] == SOL_SOCKET && (int)a[2] == SO_ATTACH_FILTER) {
			const struct sock_fprog *program = (void *)a[3];

			require(touch(a[3], sizeof(*program)));
			touch_in_module(program->filter, program->len * sizeof(*program->filter));
		}
		return;
	case SYS_ppoll:
		return touch_in_module((void *)a[0], 8ULL * (uint32_t)a[1]);
	case SYS_pselect6:
		for (int i = 1; i <= 3; i++)
			touch_in_module((void *)a[i], ((uint32_t)a[0] + 63ULL) / 64 * 8);
		require(!a[5] || touch(a[5], 16));
		touch(a[5] ? *(long *)a[5] : 0, 8);
		return;
	case SYS_epoll_pwait:
		require((int)a[2] > 0 && touch(a[1], (int)a[2] * sizeof(struct epoll_event)));
		outcome = (int)a[2];
		return;
	case SYS_getgroups:
	case SYS_setgroups:
		return touch_in_module((void *)a[1], 4ULL * (uint32_t)a[0]);
	case SYS_execve:
		touch_strings((void *)a[1]);
		return touch_strings((void *)a[2]);
	case SYS_futex:
		if (((int)a[1] & FUTEX_CMD_MASK) == FUTEX_WAIT ||
		    ((int)a[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
			touch_in_module((void *)a[3], 16);
		return;
	case SYS_prctl:
		require((int)a[0] != PR_SET_MM && (int)a[0] != PR_SET_SECCOMP &&
		        (int)a[0] != PR_GET_TID_ADDRESS);
		return (int)a[0] == PR_GET_NAME ? touch_in_module((void *)a[1], 16) : (void)0;
	case SYS_ioctl:
	case SYS_fcntl:
		/* A number of 32 bits is no address of the runtime's. */
		if (a[2] != (int)a[2] && a[2] != (uint32_t)a[2])
			touch_in_module((void *)a[2], number == SYS_ioctl ? ((int)a[1] == TIOCGWINSZ ? 8 : 4)
			                              : (int)a[1] <= F_SETLKW ? 32
			                                                      : 8);
		return;
	}
}

long __wrap_kernel_call(long number, const long *a)
{
	/* No descriptor that a call returns is real. */
	outcome = number == SYS_openat ? -ENOENT : 0;
	for (const struct use *use = uses; use < uses + sizeof(uses) / sizeof(*uses); use++) {
		for (int i = 0; use->number == number && use->arguments[i]; i++) {
			int kind = (unsigned char)use->arguments[i];

			if (kind != '-')
				touch(a[i], kind == 's'   ? 1
				            : kind <= '9' ? (uint64_t)a[kind - '0']
				                          : sizes[kind]);
		}
	}
	touch_others(number, a);
	return outcome;
}

/* msync fails for a range with a hole in it, where the runtime's own memory could come to be. */
static void check_reservation(void)
{
	require(msync(memory_base(), MEMORY_RESERVED + MEMORY_GUARD, MS_ASYNC) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static wasm_memorytype_t *type;
	static wasm_engine_t *engine;
	const uint8_t *end = data + size;
	wasmtime_sharedmemory_t *memory;

	stack_top = __builtin_frame_address(0);
	if (!engine) {
		wasm_config_t *config = wasm_config_new();

		wasmtime_config_shared_memory_set(config, true);
		wasmtime_config_memory_guard_size_set(config, MEMORY_GUARD);
		engine = wasm_engine_new_with_config(config);
		require(!wasmtime_memorytype_new(FIRST_PAGES, true, MOST_PAGES, false, true, 16, &type));
		signals_catch_faults();
	}
	require(!wasmtime_sharedmemory_new(engine, type, &memory));
	memory_adopt(memory);
	mapping_begin();
	for (const uint8_t *name_end; (name_end = memchr(data, 0, end - data));) {
		const struct call *call = call_named((const char *)data, name_end - data);
		long given[MAX_ARGUMENTS];
		uint16_t piece;

		data = name_end + 1;
		if ((size_t)(end - data) < sizeof(given) + sizeof(piece))
			break;
		memcpy(given, data, sizeof(given));
		memcpy(&piece, data + sizeof(given), sizeof(piece));
		data += sizeof(given) + sizeof(piece);
		piece = piece < end - data ? piece : end - data;
		memory_write(PIECE_ADDRESS, data, piece);
		data += piece;
		if (!call || (call->name && strstr(skipped, call->name)))
			continue;
		/* The descriptors are the fuzzer's. */
		if (call->serve == call_mmap)
			given[4] = -1;
		arguments_pass(call, given);
		check_reservation();
	}
	wasmtime_sharedmemory_delete(memory);
	return 0;
}
