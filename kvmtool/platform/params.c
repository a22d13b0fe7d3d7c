#include "platform/params.h"

#include <string.h>

#include "devices/virtio/hvc.h"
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

bool params_have_word(const char *line, const char *word)
{
	size_t length = strcspn(word, "*");
	bool prefix = word[length] == '*';

	for (size_t size; (size = next_word(&line)); line += size)
		if ((prefix || size == length) && !strncmp(line, word, length))
			return true;
	return false;
}

char params_reboot_choice(const char *line, bool for_panic, const char *letters)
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

/* With reboot=panic_warm and panic=-1, any Linux marks a panic by the kind of reset that follows it. */
int params_make(struct machine *machine, const struct boot_image *image, const char *platform_words,
                char *line, size_t limit, struct error *error)
{
	const char *params = image->params ? image->params : "";
	char defaults[128 + sizeof(machine->virtio.params)] = "";

	if (!image->no_defaults)
		snprintf(defaults, sizeof(defaults), "console=%s reboot=panic_warm panic=-1 %s%s%s",
		         hvc_find(machine) ? "hvc0" : "ttyS0", platform_words, machine->virtio.params,
		         *params ? " " : "");
	if ((size_t)snprintf(line, limit + 1, "%s%s", defaults, params) > limit)
		return fail(error, "the kernel command line is over %zu bytes; shorten -p%s", limit,
		            strstr(defaults, MOUNT_PARAMETER) ? ", or the paths in --mount" : "");
	return 0;
}
