/*
 * Links nothing but core/ and base/, and runs two VMs on its one thread, taking turns. Each guest adds one to
 * a word of its RAM and to a register, and writes both to a port. It prints what they write, a line for each
 * turn.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "core/snapshot.h"

enum { CODE = 0x1000, WORD = 0x3000, PORT = 0x10 };

struct guest {
	struct vm vm;
	struct snapshot snapshot;
};

static struct error error;

static void must(int result)
{
	if (result < 0)
		errx(1, "%s", error.text);
}

static void create(struct guest *guest, int kvm, uint16_t first)
{
	/* 1: incw WORD; mov WORD, %ax; out %ax, $PORT; inc %bx; mov %bx, %ax; out %ax, $PORT; jmp 1b */
	static const uint8_t code[] = { 0xff, 0x06, 0x00, 0x30, 0xa1, 0x00, 0x30, 0xe7,
		                        PORT, 0x43, 0x89, 0xd8, 0xe7, PORT, 0xeb, 0xf0 };
	struct vm *vm = &guest->vm;
	struct cpu_state *cpu;

	must(vm_init(vm, kvm, &(struct ram_config){ .size = 2 * MIB }, 1, &error));
	memcpy(ram_at(&vm->ram, CODE, sizeof(code)), code, sizeof(code));
	memcpy(ram_at(&vm->ram, WORD, sizeof(first)), &first, sizeof(first));
	must(snapshot_create(&guest->snapshot, vm, NULL, &error));
	must(vm_create(vm, &error));
	must(arch_choose_model(vm, CPU_MODEL_HOST, &error));
	must(vm_save(vm, &error));
	cpu = &vm->vcpus[0].cpu;
	cpu->sregs.cs.base = cpu->sregs.cs.selector = 0;
	cpu->regs.rip = CODE;
	must(vm_load(vm, &error));
}

static void take_turn(struct guest *guest)
{
	struct vcpu *vcpu = &guest->vm.vcpus[0];
	struct vcpu_stop stop;
	uint16_t values[2];

	vcpu_set_immediate_exit(vcpu, false);
	for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
		vcpu_run(vcpu, &stop);
		if (stop.reason != STOP_ACCESS || stop.access.address != PORT || !stop.access.write)
			errx(1, "the guest stopped for reason %d", stop.reason);
		memcpy(&values[i], stop.access.data, sizeof(values[i]));
	}
	vcpu_set_immediate_exit(vcpu, true);
	vcpu_run(vcpu, &stop);
	if (stop.reason != STOP_INTERRUPTED)
		errx(1, "the guest ran on");
	printf("%u %u\n", values[0], values[1]);
}

static void destroy(struct guest *guest)
{
	snapshot_destroy(&guest->snapshot);
	vm_destroy(&guest->vm);
}

/* What this process has of descriptors and of mapped pages. */
static void print_holdings(void)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	char pages[32];

	if (!statm || fscanf(statm, "%31s", pages) != 1)
		err(1, "/proc/self/statm");
	printf("holds %d %s\n", fileno(statm), pages);
	fclose(statm);
}

int main(void)
{
	static struct guest one, two;
	const int kvm = vm_open_kvm("/dev/kvm", &error);
	size_t pages;

	must(kvm);
	for (int round = 0; round < 2; round++) {
		create(&one, kvm, 100);
		create(&two, kvm, 200);
		take_turn(&one);
		take_turn(&two);
		must(snapshot_take(&one.snapshot, &one.vm, &pages, &error));
		take_turn(&one);
		take_turn(&one);
		must(snapshot_prepare_restore(&one.snapshot, &one.vm, &error));
		must(snapshot_restore(&one.snapshot, &one.vm, &pages, &error));
		printf("restored %zu\n", pages);
		take_turn(&one);
		destroy(&one);
		take_turn(&two);
		destroy(&two);
		print_holdings();
	}
	return 0;
}
