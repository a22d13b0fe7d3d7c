#include "x86/command_line.h"

#include <string.h>

#include "base/util.h"
#include "vm/vm.h"

#define BLANKS " \t\r\n"

/* A `word` that ends in '*' is a prefix. Words after "--" are init's. */
static bool has_word(const char *line, const char *word)
{
	size_t length = strcspn(word, "*");
	bool prefix = word[length] == '*';

	for (size_t size; line += strspn(line, BLANKS), (size = strcspn(line, BLANKS)); line += size) {
		if (size == 2 && !strncmp(line, "--", 2))
			break;
		if ((prefix || size == length) && !strncmp(line, word, length))
			return true;
	}
	return false;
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
int command_line_make(struct vm *vm, const struct boot_image *image, char *line, size_t limit,
                      struct error *error)
{
	const char *params = image->params ? image->params : "";
	char defaults[128] = "";

	if (!image->no_defaults)
		snprintf(defaults, sizeof(defaults),
		         "console=ttyS0 reboot=panic_warm panic=-1 tsc_early_khz=%u "
		         "tsc=nowatchdog%s",
		         vm->machine.tsc_khz, *params ? " " : "");
	if ((size_t)snprintf(line, limit + 1, "%s%s", defaults, params) > limit)
		return fail(error, "the kernel command line is over %zu bytes; shorten -p", limit);
	vm->devices.power.warm_reset_is_panic =
		has_word(line, "reboot=panic_warm") && !has_word(line, "reboot=w*");
	return check_words(line, vm->machine.tsc_khz, error);
}
