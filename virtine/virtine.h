/*
 * libvirtine runs a static x86-64 Linux program in a VM with no kernel, on the caller's thread. The program
 * is started once and snapshotted, and each call begins from that snapshot. See virtine(3).
 */
#ifndef VIRTINE_H
#define VIRTINE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The host's side */

enum virtine_error {
	VIRTINE_OK,           /* the program ended by itself, with any status */
	VIRTINE_FAULT,        /* an exception of the CPU's, or a signal such as abort()'s */
	VIRTINE_DENIED,       /* a system call that no grant allows */
	VIRTINE_TIMEOUT,      /* it ran past `timeout_ns` */
	VIRTINE_MEMORY_LIMIT, /* it needed more than `memory`, or wrote more than `output_limit` */
	VIRTINE_UNSUPPORTED,  /* it needs Linux, for threads, fork or shared libraries */
	VIRTINE_BAD_PROGRAM,  /* the file cannot be run, or it ended before its snapshot */
	VIRTINE_HOST_ERROR,   /* a bad option, no KVM, or a lack of some resource */
	VIRTINE_INTERRUPTED,  /* only with VIRTINE_INTERRUPTIBLE */
};

/*
 * Writes at most `room` bytes of answer, and returns their number or minus an errno value. The guest chooses
 * all that it is given, and the two buffers may overlap.
 */
typedef long virtine_host_function(void *context, const void *input, size_t size, void *answer, size_t room);

enum virtine_grant_kind { VIRTINE_FUNCTION = 1, VIRTINE_FOLDER, VIRTINE_DESCRIPTOR };

enum virtine_grant_flags {
	VIRTINE_READ = 1,
	VIRTINE_WRITE = 2,
	VIRTINE_ONCE = 4, /* in a call: one call of the function, one file, or one read or write */
};

struct virtine_grant {
	enum virtine_grant_kind kind;
	unsigned int flags;
	const char *name; /* of the function, or the folder's path */
	virtine_host_function *function;
	void *context;
	int host_fd, guest_fd; /* the first stays the caller's, and must be open while it is granted */
};

struct virtine_policy {
	const struct virtine_grant *grants;
	size_t count; /* at most 32 */
};

enum virtine_flags {
	VIRTINE_SNAPSHOT_AT_ENTRY = 1, /* and not at the first read of stdin */
	VIRTINE_LENIENT = 2,           /* a denied system call fails with EACCES, and the program goes on */
	VIRTINE_INTERRUPTIBLE = 4,     /* after a signal, and now and then, return to be resumed */
};

/* Zero or NULL gives each its default. */
struct virtine_options {
	const char *const *arguments;   /* from argv[0] up to a NULL; default: the path */
	const char *const *environment; /* default: empty */
	const char *directory;          /* the guest's working directory; default: / */
	struct virtine_policy policy;
	uint64_t memory;       /* bytes for the program, its heap and its stack; default: 256 MiB */
	uint64_t output_limit; /* for each of stdout and stderr in a call; default: 256 MiB */
	uint64_t timeout_ns;   /* for the start and for each call; default: none */
	int timeout_signal;    /* default: SIGRTMAX - 4 */
	unsigned int pool;     /* the most idle VMs to keep; default: 64 */
	unsigned int flags;
	const char *kvm; /* default: /dev/kvm */
};

struct virtine_bytes {
	char *data; /* NULL if there are none, and otherwise followed by a NUL */
	size_t size;
};

struct virtine_result {
	enum virtine_error error;
	int status;       /* the program's exit status */
	int signal;       /* for a fault, the signal that would have ended it on Linux */
	int system_call;  /* the number of the one that ended in the error, or -1 */
	uint64_t address; /* for a fault, what it tried to reach; for a timeout, the instruction */
	struct virtine_bytes output, errors;
	ptrdiff_t returned; /* how many of the output's last bytes are from virtine_return(), or -1 */
	char message[400];  /* one line that names the cause of an error */
	void *vm;           /* the library's own */
};

struct virtine;

/*
 * Starts the program and takes its snapshot, or returns NULL. Either way `result` has what it wrote
 * meanwhile, and needs virtine_release(). `options` may be NULL, and is copied.
 */
struct virtine *virtine_open(const char *path, const struct virtine_options *options,
                             struct virtine_result *result);
struct virtine *virtine_open_fd(int fd, const struct virtine_options *options, struct virtine_result *result);

/* Runs it from the snapshot to its end, with `input` as stdin. `extra` has grants for this call, or is NULL.
 */
enum virtine_error virtine_call(struct virtine *virtine, const void *input, size_t size,
                                const struct virtine_policy *extra, struct virtine_result *result);

/* Goes on with a call, whose input must still be there, or with an open, after VIRTINE_INTERRUPTED. */
enum virtine_error virtine_resume(struct virtine_result *result);

/* Frees the output, and cleans the VM for another call. So pass an answer on first, if it is urgent. */
void virtine_release(struct virtine_result *result);

/* Every call's result must have been released. */
void virtine_close(struct virtine *virtine);

/* The guest's side, which needs no library. A guest may also just read stdin, write stdout and exit. */

enum { VIRTINE_SYS_RETURN = 0x7600, VIRTINE_SYS_HOST };

static __inline__ long virtine_system_call(long number, const void *a, const void *b, size_t c, void *d,
                                           size_t e)
{
	register void *r10 __asm__("r10") = d;
	register size_t r8 __asm__("r8") = e;

	__asm__ __volatile__("syscall"
	                     : "+a"(number)
	                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8)
	                     : "rcx", "r11", "memory");
	return number;
}

/* Adds these bytes to the output and ends the call, in one exit from the VM. It does not flush stdio. */
__attribute__((__noreturn__)) static __inline__ void virtine_return(const void *answer, size_t size)
{
	virtine_system_call(VIRTINE_SYS_RETURN, NULL, answer, size, NULL, 0);
	__builtin_trap();
}

/* Calls a function that the host has granted, and returns what that returns. */
static __inline__ long virtine_host(const char *name, const void *input, size_t size, void *answer,
                                    size_t room)
{
	return virtine_system_call(VIRTINE_SYS_HOST, name, input, size, answer, room);
}

/* For programs that are built with virtine-cc */

#ifdef VIRTINE_CC
#define VIRTINE __virtine_function__
#define VIRTINE_SIZE(count) __virtine_size__(count)
#elif defined(__clang_analyzer__)
#define VIRTINE
#define VIRTINE_SIZE(count)
#else
#define VIRTINE _Pragma("GCC error \"VIRTINE works only in a .c file that virtine-cc compiles\"")
#define VIRTINE_SIZE(count)
#endif

#pragma GCC visibility push(hidden)
/* Why this thread's last call of a marked function failed, or NULL. It has no output, and needs no release.
 */
const struct virtine_result *virtine_failure(void);

/* The program may define any of these. The first runs in the guest, before the snapshot. */
void virtine_init(void);
void virtine_configure(struct virtine_options *options);
void virtine_report(const char *function, const struct virtine_result *failure); /* default: to stderr */
#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif
#endif
