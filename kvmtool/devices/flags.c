#include "devices/flags.h"

#include <assert.h>
#include <string.h>

#include "devices/registry.h"

/* Returns NULL past the last. A flag's value has the same number. */
static const struct device_flag *flag_numbered(size_t number)
{
	assert(number < DEVICE_FLAGS_IN_ALL);
	for (const struct virtio_type *const *type = virtio_types; *type; type++)
		for (size_t i = 0; i < DEVICE_MAX_FLAGS && (*type)->flags[i].flag.name; i++)
			if (number-- == 0)
				return &(*type)->flags[i];
	return NULL;
}

struct flag_value *device_option(const struct device_options *options, const char *name)
{
	const struct device_flag *declared;
	size_t number = 0;

	while ((declared = flag_numbered(number)) && strcmp(declared->flag.name, name) != 0)
		number++;
	assert(declared);
	return (struct flag_value *)&options->values[number];
}

struct flag *device_flags_list(struct flag *to, struct device_options *options, bool for_restore)
{
	const struct device_flag *declared;

	for (size_t number = 0; (declared = flag_numbered(number)); number++) {
		struct flag_value *value = &options->values[number];

		if (for_restore && !declared->restore_help)
			continue;
		*to = declared->flag;
		if (for_restore) {
			to->value = declared->restore_value ?: to->value;
			to->help = declared->restore_help;
		}
		to->on = declared->kind == FLAG_SWITCH ? &value->on : NULL;
		to->text = declared->kind == FLAG_TEXT ? &value->text : NULL;
		to->texts = declared->kind == FLAG_TEXTS ? &value->texts : NULL;
		to->integer = declared->kind == FLAG_INTEGER ? &value->integer : NULL;
		to++;
	}
	return to;
}

const struct texts *grants_for(const struct grants *grants, const char *name)
{
	return &device_option(grants->options, name)->texts;
}
