/*
 * virtines GUEST PART RUNS: times virtines and their baselines, taking turns. Each line of output is a name
 * and one sample, in microseconds or KiB. GUEST is virtine_guest.c.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <virtine.h>

#include "base/util.h"
#include "base64_js.h"

enum { PAGE = 4096, CROWD = 1000, FIB_30 = 832040, PAGES = 16, THREAD_CALLS = 1000 };

static const char *guest;
static duk_context *engine;
static const char plain[] = "A virtine is a function in a VM of its own.";

static void must(bool condition, const char *what)
{
	if (!condition)
		err(1, "%s", what);
}

/* The least that KVM can run: a real-mode loop that writes to a port, with no interrupt controller. */
static int open_bare_vcpu(void)
{
	static const uint8_t loop[] = { 0xe6, 0x10, 0xeb, 0xfc };
	const int vm = ioctl(open("/dev/kvm", O_RDWR | O_CLOEXEC), KVM_CREATE_VM, 0);
	uint8_t *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	const struct kvm_userspace_memory_region slot = { .guest_phys_addr = (UINT64_C(1) << 32) - PAGE,
		                                          .memory_size = PAGE,
		                                          .userspace_addr = (uintptr_t)page };

	memcpy(page + PAGE - 16, loop, sizeof(loop));
	must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot) == 0, "a bare VM");
	return ioctl(vm, KVM_CREATE_VCPU, 0);
}

static void bare_run(void *vcpu)
{
	must(ioctl(*(int *)vcpu, KVM_RUN, 0) == 0, "KVM_RUN");
}

static struct virtine *open_guest(uint64_t mib, const char *filled, uint64_t timeout_ns)
{
	const struct virtine_options options = { .arguments = (const char *[]){ guest, filled, NULL },
		                                 .memory = mib * MIB,
		                                 .timeout_ns = timeout_ns };
	struct virtine_result result;
	struct virtine *virtine = virtine_open(guest, &options, &result);

	if (!virtine)
		errx(1, "%s", result.message);
	virtine_release(&result);
	return virtine;
}

static void hold_call(struct virtine *virtine, unsigned char pages, struct virtine_result *result)
{
	if (virtine_call(virtine, &pages, pages ? 1 : 0, NULL, result) || result->status != pages)
		errx(1, "a call failed, with status %d: %s", result->status, result->message);
}

static void call_writing(struct virtine *virtine, unsigned char pages)
{
	struct virtine_result result;

	hold_call(virtine, pages, &result);
	virtine_release(&result);
}

static void empty_call(void *virtine)
{
	call_writing(virtine, 0);
}

static void dirty_call(void *virtine)
{
	call_writing(virtine, PAGES);
}

/* With a program, the child runs that. */
static void fork_and_wait(void *program)
{
	const pid_t child = fork();
	int status;

	if (!child)
		_exit(program ? execl(program, program, NULL) : 0);
	must(waitpid(child, &status, 0) == child && !status, "a child");
}

static void cold_start(void *filled)
{
	struct virtine *virtine = open_guest(256, filled, 0);

	empty_call(virtine);
	virtine_close(virtine);
}

/* A VM whose call has failed is not used again, so each call here needs a new one. */
static void call_in_new_vm(void *virtine)
{
	struct virtine_result result;

	hold_call(virtine, 0, &result);
	result.error = VIRTINE_FAULT;
	virtine_release(&result);
}

/* Both sides run this one function, at the same place in its page. */
__attribute__((noinline, aligned(PAGE))) static int fib(int n) /* NOLINT(misc-no-recursion) */
{
	return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

VIRTINE static int isolated_fib(int n)
{
	return fib(n);
}

static void fib_30(void *is_isolated)
{
	static volatile int n = 30;

	must((is_isolated ? isolated_fib : fib)(n) == FIB_30, "fib");
}

void virtine_init(void)
{
	engine = base64_start();
}

VIRTINE static void isolated_base64(size_t size, const char data[size], char text[BASE64_SIZE(size)])
{
	base64_run(engine, data, size, text);
}

static void duktape(void *is_isolated)
{
	char text[BASE64_SIZE(sizeof(plain))] = "";

	if (is_isolated) {
		isolated_base64(sizeof(plain), plain, text);
	} else {
		duk_context *fresh = base64_start();

		base64_run(fresh, plain, sizeof(plain), text);
		duk_destroy_heap(fresh);
	}
	must(!memcmp(text, "QSB2aXJ0aW5l", 12), "base64");
}

struct subject {
	const char *name;
	void (*step)(void *);
	void *argument;
	int steps; /* in a sample */
};

/* Each has a step before it is timed, in case another has pushed it out of a cache. */
static void take_turns(const struct subject *subjects, size_t count, int runs)
{
	for (int run = 0; run < runs; run++) {
		for (const struct subject *subject = subjects; subject < subjects + count; subject++) {
			int64_t start;

			subject->step(subject->argument);
			start = now_ns();
			for (int i = 0; i < subject->steps; i++)
				subject->step(subject->argument);
			printf("%s %f\n", subject->name, (double)(now_ns() - start) / 1000 / subject->steps);
		}
	}
}

struct race {
	struct virtine *virtine;
	pthread_barrier_t gate;
};

static void *keep_calling(void *argument)
{
	struct race *race = argument;

	empty_call(race->virtine);
	pthread_barrier_wait(&race->gate);
	for (int i = 0; i < THREAD_CALLS; i++)
		empty_call(race->virtine);
	pthread_barrier_wait(&race->gate);
	return NULL;
}

static void measure_threads(int count)
{
	struct race race = { .virtine = open_guest(16, NULL, 0) };
	pthread_t threads[count];
	int64_t start;

	pthread_barrier_init(&race.gate, NULL, count + 1);
	for (int i = 0; i < count; i++)
		must(!pthread_create(&threads[i], NULL, keep_calling, &race), "a thread");
	pthread_barrier_wait(&race.gate);
	start = now_ns();
	pthread_barrier_wait(&race.gate);
	printf("threads-%d %f\n", count, (double)(now_ns() - start) / 1000 / THREAD_CALLS / count);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	virtine_close(race.virtine);
}

/* The sum of the fields whose names begin so. */
static double kib_in(const char *path, const char *prefix)
{
	FILE *file = fopen(path, "re");
	char line[256];
	double sum = 0;

	must(file, path);
	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, prefix, strlen(prefix)))
			sum += strtod(strchr(line, ':') + 1, NULL);
	fclose(file);
	return sum;
}

/* Each has served a call, and waits for its release. */
static void measure_crowd(void)
{
	static struct virtine_result held[CROWD];
	struct virtine *virtine = open_guest(16, NULL, 0);
	const double free = kib_in("/proc/meminfo", "MemFree"),
		     own = kib_in("/proc/self/smaps_rollup", "Private_");
	const int64_t start = now_ns();
	double each;

	for (int i = 0; i < CROWD; i++)
		hold_call(virtine, 0, &held[i]);
	printf("crowded %f\n", (double)(now_ns() - start) / 1000 / CROWD);
	each = (kib_in("/proc/self/smaps_rollup", "Private_") - own) / CROWD;
	printf("private %f\nkernel %f\n", each, (free - kib_in("/proc/meminfo", "MemFree")) / CROWD - each);
	for (int i = 0; i < CROWD; i++)
		virtine_release(&held[i]);
	virtine_close(virtine);
}

static void measure_starts(int runs)
{
	const struct subject subjects[] = {
		{ "exec", fork_and_wait, (void *)guest, 1 },
		{ "new-vm", call_in_new_vm, open_guest(16, NULL, 0), 1 },
		{ "cold-1", cold_start, "1", 1 },
		{ "cold-16", cold_start, "16", 1 },
		{ "cold-128", cold_start, "128", 1 },
		{ "warm-1", empty_call, open_guest(256, "1", 0), 200 },
		{ "warm-16", empty_call, open_guest(256, "16", 0), 200 },
		{ "warm-128", empty_call, open_guest(256, "128", 0), 200 },
	};

	take_turns(subjects, ARRAY_SIZE(subjects), runs);
}

static void measure_calls(int runs)
{
	int vcpu = open_bare_vcpu();
	const struct subject subjects[] = {
		{ "bare", bare_run, &vcpu, 200 },
		{ "empty", empty_call, open_guest(16, NULL, 0), 200 },
		{ "timed", empty_call, open_guest(16, NULL, 10 * NS_PER_SECOND), 200 },
		{ "dirty-16", dirty_call, open_guest(16, "8", 0), 200 },
		{ "dirty-1024", dirty_call, open_guest(1024, "768", 0), 200 },
		{ "fib-native", fib_30, NULL, 1 },
		{ "fib", fib_30, "", 1 },
		{ "duktape-native", duktape, NULL, 5 },
		{ "duktape", duktape, "", 5 },
	};

	take_turns(subjects, ARRAY_SIZE(subjects), runs);
}

int main(int argc, char **argv)
{
	const int runs = argc == 4 ? (int)strtol(argv[3], NULL, 10) : 0;

	if (runs < 1)
		errx(2, "usage: virtines GUEST calls|starts|crowd RUNS");
	guest = argv[1];
	if (!strcmp(argv[2], "crowd")) {
		measure_crowd();
	} else if (!strcmp(argv[2], "starts")) {
		measure_starts(MIN(runs, 5));
	} else {
		/* This comes first, while the process has no VM to make its fork slower. */
		take_turns(&(struct subject){ "fork", fork_and_wait, NULL, 10 }, 1, runs);
		measure_calls(runs);
		for (int run = 0; run < 2 * runs; run++)
			measure_threads(1 + run % 2);
	}
	return 0;
}
