/*
 * The least that the host kernel charges for one clone: fork(2), a new VM, a
 * memory slot, a vCPU, and one guest instruction. No state is saved and no
 * device exists, so a real monitor can only approach these times.
 *
 *   floor paper|huge|file MIB [RUNS]
 *
 *   paper  4 KiB anonymous pages, in-kernel PIC, IOAPIC and PIT (kvmtool's way)
 *   huge   transparent huge pages, split irqchip
 *   file   a private mapping of a filled memfd, split irqchip
 *
 * On arm64 all three have a GICv3 in place of those chips.
 *
 * Prints one JSON line of medians in microseconds. "start" ends where a clone's
 * start does, just before KVM_RUN, and "total" when that call returns.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "floor_machine.h"
#include "must.h"

enum { HUGE_PAGE = 2 << 20, MAX_RUNS = 1001 };
enum recipe { PAPER, HUGE, FILE_BACKED, RECIPES };
enum phase { FORK, CREATE_VM, MEMSLOT, IRQCHIP, VCPU, FIRST_RUN, EXIT, PHASES };

static const char *const recipe_names[RECIPES] = { "paper", "huge", "file" };
static const char *const phase_names[PHASES] = {
	"fork", "create_vm", "memslot", "irqchip", "vcpu", "first_run", "exit",
};

static double now_us(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1e6 + t.tv_nsec / 1e3;
}

static void *map(void *at, size_t size, int flags, int fd)
{
	return (void *)must((long)mmap(at, size, PROT_READ | PROT_WRITE, flags, fd, 0), "mmap");
}

/* Every page is touched, and the first holds the guest's one instruction. */
static uint8_t *filled_memory(enum recipe recipe, size_t size)
{
	uintptr_t base = (uintptr_t)map(NULL, size + HUGE_PAGE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	uint8_t *ram = (uint8_t *)((base + HUGE_PAGE - 1) & -(uintptr_t)HUGE_PAGE);
	int fd = -1;

	if (recipe == FILE_BACKED) {
		fd = must(memfd_create("ram", 0), "memfd_create");
		must(ftruncate(fd, size), "ftruncate");
		map(ram, size, MAP_SHARED | MAP_FIXED, fd);
	} else {
		must(madvise(ram, size, recipe == HUGE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE), "madvise");
	}
	for (size_t at = 0; at < size; at += 4096)
		ram[at] = 1;
	memcpy(ram, guest_code, sizeof(guest_code));
	if (recipe == FILE_BACKED)
		map(ram, size, MAP_PRIVATE | MAP_FIXED, fd);
	return ram;
}

/* Writes the time at which each phase ended to `ends`. */
static void run_clone(int kvm, enum recipe recipe, uint8_t *ram, size_t size, double *ends)
{
	struct kvm_userspace_memory_region slot = { .guest_phys_addr = GUEST_RAM,
		                                    .memory_size = size,
		                                    .userspace_addr = (uintptr_t)ram };

	ends[FORK] = now_us();
	int vm = KVM(kvm, KVM_CREATE_VM, 0);
	ends[CREATE_VM] = now_us();
	KVM(vm, KVM_SET_USER_MEMORY_REGION, &slot);
	ends[MEMSLOT] = now_us();
	int irqchip = create_irqchip(vm, recipe == PAPER);
	ends[IRQCHIP] = now_us();
	int vcpu = KVM(vm, KVM_CREATE_VCPU, 0);
	struct kvm_run *run = map(NULL, KVM(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), MAP_SHARED, vcpu);
	prepare_vcpu(vcpu, irqchip);
	ends[VCPU] = now_us();
	KVM(vcpu, KVM_RUN, 0);
	ends[FIRST_RUN] = now_us();
	if (run->exit_reason != GUEST_EXIT)
		errx(1, "the guest stopped with exit reason %u", run->exit_reason);
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples, int count)
{
	qsort(samples, count, sizeof(*samples), ascending);
	return samples[count / 2];
}

int main(int argc, char **argv)
{
	static double phases[PHASES][MAX_RUNS], starts[MAX_RUNS], totals[MAX_RUNS];
	int mib = argc > 2 ? atoi(argv[2]) : 0, runs = argc > 3 ? atoi(argv[3]) : 41;
	enum recipe recipe = PAPER;

	while (mib > 0 && recipe < RECIPES && strcmp(argv[1], recipe_names[recipe]) != 0)
		recipe++;
	/* On x86, one slot from address 0 must end below the local APIC's page. */
	if (mib <= 0 || mib > 4000 || recipe == RECIPES || runs < 1 || runs > MAX_RUNS)
		errx(2, "usage: floor paper|huge|file MIB(1-4000) [RUNS(1-%d)]", MAX_RUNS);

	size_t size = (size_t)mib << 20;
	int kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
	uint8_t *ram = filled_memory(recipe, size);
	double *ends = map(NULL, PHASES * sizeof(*ends), MAP_SHARED | MAP_ANONYMOUS, -1);

	/* A parent holds a VM of its own, which spares clones KVM's first-VM set-up. */
	KVM(KVM(kvm, KVM_CREATE_VM, 0), KVM_CREATE_VCPU, 0);
	for (int i = 0; i < runs; i++) {
		double start = now_us();
		int status;

		if (must(fork(), "fork") == 0) {
			run_clone(kvm, recipe, ram, size, ends);
			_exit(0);
		}
		must(wait(&status), "wait");
		if (status)
			errx(1, "a clone failed");
		ends[EXIT] = now_us();
		for (int p = 0; p < PHASES; p++)
			phases[p][i] = ends[p] - (p ? ends[p - 1] : start);
		starts[i] = ends[VCPU] - start;
		totals[i] = ends[FIRST_RUN] - start;
	}
	printf("{\"recipe\": \"%s\", \"mib\": %d, \"start\": %.0f, \"total\": %.0f", argv[1], mib,
	       median(starts, runs), median(totals, runs));
	for (int p = 0; p < PHASES; p++)
		printf(", \"%s\": %.0f", phase_names[p], median(phases[p], runs));
	puts("}");
	return 0;
}
