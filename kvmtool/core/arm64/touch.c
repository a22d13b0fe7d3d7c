/*
 * arm64's KVM cannot be asked to map pages ahead of time, so the first vCPU runs a loop of ours that reads
 * them. The loop and its list lie in a memory slot that is gone before the guest runs.
 */
#include <errno.h>
#include <sys/mman.h>

#include "base/util.h"
#include "core/arm64/registers.h"
#include "core/arm64/spare_slot.h"

#define SCTLR_EL1 ARM64_SYS_REG(3, 0, 1, 0, 0)
#define SCTLR_MMU_OFF 0x30d00800
#define PSTATE_EL1_ALL_MASKED 0x3c5

/* X0 points to the ranges, the last of which is empty, and X1 holds the size of a page. */
__asm__(".pushsection .rodata; .balign 8\n"
        "touch_loop:\n"
        "1:	ldp x2, x3, [x0], #16\n"
        "	cbz x3, 3f\n"
        "	add x3, x3, x2\n"
        "2:	ldrb wzr, [x2]\n"
        "	add x2, x2, x1\n"
        "	cmp x2, x3\n"
        "	b.lo 2b\n"
        "	b 1b\n"
        "3:	str wzr, [x3]\n" /* No RAM is at 0, so this is an exit. */
        ".popsection");

enum { LOOP_BYTES = 9 * sizeof(uint32_t) };
extern const uint8_t touch_loop[LOOP_BYTES] __attribute__((visibility("hidden")));

struct slot_contents {
	uint8_t code[LOOP_BYTES];
	struct address_range ranges[];
};

struct setting {
	uint64_t id, value;
};

/* Gives the vCPU these values, and leaves in their place those that it had. */
static int exchange(struct vcpu *vcpu, struct setting *settings, size_t count, struct error *error)
{
	for (struct setting *setting = settings; setting < settings + count; setting++) {
		const uint64_t value = setting->value;

		if (register_get(vcpu, setting->id, &setting->value, error) < 0 ||
		    register_set(vcpu, setting->id, &value, error) < 0)
			return -1;
	}
	return 0;
}

/* If the host cannot supply a page the loop ends there, and the guest meets that in its own time. */
static int run_loop(struct vcpu *vcpu, struct error *error)
{
	struct setting settings[] = {
		{ CORE_REGISTER(regs.regs[0]), SPARE_SLOT_ADDRESS + offsetof(struct slot_contents, ranges) },
		{ CORE_REGISTER(regs.regs[1]), host_page() },
		{ CORE_REGISTER(regs.regs[2]), 0 },
		{ CORE_REGISTER(regs.regs[3]), 0 },
		{ CORE_REGISTER(regs.pc), SPARE_SLOT_ADDRESS },
		{ CORE_REGISTER(regs.pstate), PSTATE_EL1_ALL_MASKED },
		{ SCTLR_EL1, SCTLR_MMU_OFF },
	};

	if (exchange(vcpu, settings, ARRAY_SIZE(settings), error) < 0)
		return -1;
	while (vcpu_enter(vcpu) == EINTR)
		continue;
	/* KVM finishes the store, and moves the PC on, only at the next entry. */
	vcpu_set_immediate_exit(vcpu, true);
	vcpu_enter(vcpu);
	return exchange(vcpu, settings, ARRAY_SIZE(settings), error);
}

int arch_touch_pages(struct vm *vm, const struct address_range *ranges, size_t count, struct error *error)
{
	const size_t size =
		roundup(sizeof(struct slot_contents) + (count + 1) * sizeof(*ranges), host_page());
	struct slot_contents *contents;
	int result;

	if (!count || vm->vcpus[0].cpu.mp_state.mp_state != KVM_MP_STATE_RUNNABLE ||
	    !(contents = ram_map_scratch(size)))
		return 0;
	memcpy(contents->code, touch_loop, LOOP_BYTES);
	memcpy(contents->ranges, ranges, count * sizeof(*ranges));
	result = spare_slot_set(vm, contents, size, 0, error) < 0 || run_loop(&vm->vcpus[0], error) < 0
	                 ? -1
	                 : spare_slot_set(vm, contents, 0, 0, error);
	munmap(contents, size);
	return result;
}
