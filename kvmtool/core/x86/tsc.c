#include "core/x86/tsc.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "core/vm.h"

/* KVM takes rates this close for the same, as two boots of one host measure theirs differently. */
enum { TOLERANCE_PPM = 250, MILLION = 1000000 };
enum { SVM_FRACTION_BITS = 32, VMX_FRACTION_BITS = 48, READINGS = 4 };

struct moment {
	int64_t time;
	uint64_t tsc; /* a vCPU's, less its offset */
};

int tsc_adopt(struct vm *vm, struct error *error)
{
	struct arch_state *arch = &vm->arch;
	const int64_t host = ioctl(vm->vcpus[0].fd, KVM_GET_TSC_KHZ, 0);
	const int64_t guest = arch->tsc_khz ?: host;

	if (host <= 0)
		return fail(error,
		            "KVM does not know the rate of this host's TSC; use a host with a stable one");
	arch->tsc_khz = guest;
	arch->host_tsc_khz = 0;
	if (guest >= host * (MILLION - TOLERANCE_PPM) / MILLION &&
	    guest <= host * (MILLION + TOLERANCE_PPM) / MILLION)
		return 0;
	if (ioctl(vm->kvm, KVM_CHECK_EXTENSION, KVM_CAP_TSC_CONTROL) <= 0 ||
	    ioctl(vm->vcpus[0].fd, KVM_SET_TSC_KHZ, guest) < 0)
		return fail(
			error,
			"the guest's TSC runs at %u kHz, and this host cannot scale its own from %u kHz; restore it on a host with that rate, or with TSC scaling",
			arch->tsc_khz, (unsigned int)host);
	arch->host_tsc_khz = host;
	return 0;
}

/* This must round as KVM does, since the error would grow with the host's uptime. */
static uint64_t scale(const struct arch_state *arch, uint64_t tsc)
{
	const unsigned int bits = arch->amd ? SVM_FRACTION_BITS : VMX_FRACTION_BITS;
	uint64_t ratio;

	if (!arch->host_tsc_khz)
		return tsc;
	ratio = ((unsigned __int128)arch->tsc_khz << bits) / arch->host_tsc_khz;
	return (unsigned __int128)tsc * ratio >> bits;
}

/* The quickest reading is one that was not interrupted. */
static struct moment read_moment(const struct arch_state *arch, clockid_t clock)
{
	struct moment best = { 0 };
	uint64_t shortest = UINT64_MAX;

	for (int i = 0; i < READINGS; i++) {
		uint64_t before = __builtin_ia32_rdtsc();
		int64_t time = clock_ns(clock);
		uint64_t after = __builtin_ia32_rdtsc();

		if (after - before <= shortest) {
			shortest = after - before;
			best = (struct moment){ time, scale(arch, after) };
		}
	}
	return best;
}

static uint64_t time_between(int64_t earlier, int64_t later)
{
	return later > earlier ? (uint64_t)later - earlier : 0;
}

static uint64_t ticks_in(const struct arch_state *arch, uint64_t ns)
{
	return (unsigned __int128)ns * arch->tsc_khz / MILLION;
}

void tsc_note_host(struct arch_state *arch)
{
	const struct moment now = read_moment(arch, CLOCK_BOOTTIME);

	arch->noted.uptime = now.time;
	arch->noted.tsc = now.tsc;
}

/* NTP slews the uptime by up to 500 ppm, so only a gap of over 1000 ppm plus 0.1 s counts as a suspend. */
void tsc_follow_host(struct vm *vm)
{
	struct arch_state *arch = &vm->arch;
	const struct moment now = read_moment(arch, CLOCK_BOOTTIME);
	const uint64_t since = time_between(arch->noted.uptime, now.time);
	const int64_t lost = (int64_t)(arch->noted.tsc + ticks_in(arch, since) - now.tsc);

	if ((uint64_t)llabs(lost) <= ticks_in(arch, since / 1000 + NS_PER_SECOND / 10))
		return;
	for (unsigned int i = 0; i < vm->vcpu_count; i++)
		vm->vcpus[i].cpu.tsc_offset += lost;
	arch->noted.uptime = now.time;
	arch->noted.tsc = now.tsc;
}

/* What is saved is what a clone made now would see. A frozen copy has no KVM to ask. */
static void save(const struct vm *vm, struct archive *archive)
{
	const struct kvm_clock_data *clock = &vm->arch.clock;
	struct moment now = read_moment(&vm->arch, CLOCK_REALTIME);
	uint64_t kvmclock = clock->clock + time_between((int64_t)clock->realtime, now.time);

	archive_field(archive, now.time);
	archive_field(archive, kvmclock);
	for (unsigned int i = 0; i < vm->vcpu_count; i++) {
		uint64_t tsc = now.tsc + vm->vcpus[i].cpu.tsc_offset;

		archive_field(archive, tsc);
	}
}

static void load(struct vm *vm, struct archive *archive)
{
	const struct moment now = read_moment(&vm->arch, CLOCK_REALTIME);
	uint64_t kvmclock = 0, tsc = 0, since, ticks;
	int64_t wall = 0;

	archive_field(archive, wall);
	archive_field(archive, kvmclock);
	archive_expect(archive, wall >= 0, "date");
	since = time_between(wall, now.time);
	ticks = ticks_in(&vm->arch, since);
	vm->arch.clock = (struct kvm_clock_data){ .clock = kvmclock + since,
		                                  .flags = KVM_CLOCK_REALTIME,
		                                  .realtime = now.time };
	for (unsigned int i = 0; i < vm->vcpu_count; i++) {
		archive_field(archive, tsc);
		vm->vcpus[i].cpu.tsc_offset = tsc + ticks - now.tsc;
	}
}

void tsc_archive(struct vm *vm, struct archive *archive)
{
	if (archive->loading) {
		load(vm, archive);
		tsc_note_host(&vm->arch);
	} else {
		tsc_follow_host(vm);
		save(vm, archive);
	}
}
