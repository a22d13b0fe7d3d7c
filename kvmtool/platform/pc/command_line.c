#include "platform/pc/command_line.h"

#include "base/util.h"
#include "platform/params.h"
#include "platform/pc/devices.h"

static struct power_state expected_resets(const char *line)
{
	static const char methods[] = "baktep";

	return (struct power_state){
		.warm_reset_is_panic = params_reboot_choice(line, true, REBOOT_MODES) == 'w' &&
		                       params_reboot_choice(line, false, REBOOT_MODES) != 'w',
		.triple_fault_is_reset = params_reboot_choice(line, false, methods) == 't',
	};
}

static int check_words(const char *line, uint32_t tsc_khz, struct error *error)
{
	static const char *const fatal[] = { "noapic", "nolapic", "disableapic", "acpi=off" };

	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		if (params_have_word(line, fatal[i]))
			return fail(
				error,
				"this machine has no PIC or PIT, so '%s' would leave it without interrupts; "
				"remove it from -p",
				fatal[i]);
	if (params_have_word(line, "no-kvmclock") && !params_have_word(line, "tsc_early_khz=*"))
		return fail(error,
		            "with no-kvmclock the guest has no timer to measure its TSC against; "
		            "add tsc_early_khz=%u tsc=nowatchdog to -p, or drop --nodefaults",
		            tsc_khz);
	return 0;
}

/* The TSC's rate is for a kernel without kvmclock, and no watchdog may give up on the TSC after a pause. */
int command_line_make(struct machine *machine, const struct boot_image *image, char *line, size_t limit,
                      struct error *error)
{
	char words[48];

	snprintf(words, sizeof(words), "tsc_early_khz=%u tsc=nowatchdog", machine->vm->arch.tsc_khz);
	if (params_make(machine, image, words, line, limit, error) < 0)
		return -1;
	*(struct power_state *)machine_find(machine, &power_type, 0)->state = expected_resets(line);
	return check_words(line, machine->vm->arch.tsc_khz, error);
}
