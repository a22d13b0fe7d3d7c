#include "platform/pc/command_line.h"

#include <string.h>

#include "base/util.h"
#include "devices/virtio/hvc.h"
#include "platform/pc/devices.h"
#include "protocol/agent_abi.h"

#define BLANKS " \t\r\n"
#define REBOOT "reboot="
#define ON_PANIC "panic_"

/* Moves to the start of the next word and returns its size, or 0 at the end. Words after "--" are init's. */
static size_t next_word(const char **line)
{
	size_t size;

	*line += strspn(*line, BLANKS);
	size = strcspn(*line, BLANKS);
	return size == 2 && !strncmp(*line, "--", 2) ? 0 : size;
}

/* A `word` that ends in '*' is a prefix. */
static bool has_word(const char *line, const char *word)
{
	size_t length = strcspn(word, "*");
	bool prefix = word[length] == '*';

	for (size_t size; (size = next_word(&line)); line += size)
		if ((prefix || size == length) && !strncmp(line, word, length))
			return true;
	return false;
}

/* Linux reads each option of reboot= by its first letter, and the last of a kind wins. Returns it, or 0. */
static char reboot_choice(const char *line, bool for_panic, const char *letters)
{
	size_t skip = for_panic ? strlen(ON_PANIC) : 0;
	char choice = 0;

	for (size_t size; (size = next_word(&line)); line += size) {
		if (strncmp(line, REBOOT, strlen(REBOOT)) != 0)
			continue;
		for (const char *option = line + strlen(REBOOT); option < line + size;
		     option += strcspn(option, "," BLANKS) + 1) {
			bool on_panic = !strncmp(option, ON_PANIC, strlen(ON_PANIC));

			if (on_panic == for_panic && option[skip] && strchr(letters, option[skip]))
				choice = option[skip];
		}
	}
	return choice;
}

static struct power_state expected_resets(const char *line)
{
	static const char modes[] = "wchsg", methods[] = "baktep";

	return (struct power_state){
		.warm_reset_is_panic =
			reboot_choice(line, true, modes) == 'w' && reboot_choice(line, false, modes) != 'w',
		.triple_fault_is_reset = reboot_choice(line, false, methods) == 't',
	};
}

static int check_words(const char *line, uint32_t tsc_khz, struct error *error)
{
	static const char *const fatal[] = { "noapic", "nolapic", "disableapic", "acpi=off" };

	for (size_t i = 0; i < ARRAY_SIZE(fatal); i++)
		if (has_word(line, fatal[i]))
			return fail(
				error,
				"this machine has no PIC or PIT, so '%s' would leave it without interrupts; "
				"remove it from -p",
				fatal[i]);
	if (has_word(line, "no-kvmclock") && !has_word(line, "tsc_early_khz=*"))
		return fail(error,
		            "with no-kvmclock the guest has no timer to measure its TSC against; "
		            "add tsc_early_khz=%u tsc=nowatchdog to -p, or drop --nodefaults",
		            tsc_khz);
	return 0;
}

/*
 * With reboot=panic_warm and panic=-1, any Linux marks a panic by the kind of reset that follows it.
 * The TSC's rate is for a kernel without kvmclock, and no watchdog may give up on the TSC after a pause.
 */
int command_line_make(struct machine *machine, const struct boot_image *image, char *line, size_t limit,
                      struct error *error)
{
	const char *params = image->params ? image->params : "";
	char defaults[128 + sizeof(machine->virtio.params)] = "";

	if (!image->no_defaults)
		snprintf(defaults, sizeof(defaults),
		         "console=%s reboot=panic_warm panic=-1 tsc_early_khz=%u "
		         "tsc=nowatchdog%s%s",
		         hvc_find(machine) ? "hvc0" : "ttyS0", machine->vm->arch.tsc_khz,
		         machine->virtio.params, *params ? " " : "");
	if ((size_t)snprintf(line, limit + 1, "%s%s", defaults, params) > limit)
		return fail(error, "the kernel command line is over %zu bytes; shorten -p%s", limit,
		            strstr(defaults, MOUNT_PARAMETER) ? ", or the paths in --mount" : "");
	*(struct power_state *)machine_find(machine, &power_type, 0)->state = expected_resets(line);
	return check_words(line, machine->vm->arch.tsc_khz, error);
}
