#include "protocol/timing.h"

static json_t *microseconds(uint64_t from, uint64_t to)
{
	return json_integer((json_int_t)(to - from) / 1000);
}

void timing_describe(const struct timing *timing, json_t *object)
{
	static const char *const names[PHASE_COUNT] = {
		"park", "save", "fork", "create_vm", "load_state", "map_pages", "attach", "run",
	};
	int64_t from = timing->requested;
	json_t *phases;

	if (!timing->phase_end[PHASE_RUN])
		return;
	phases = json_object();
	for (int phase = 0; phase < PHASE_COUNT; phase++) {
		json_object_set_new(phases, names[phase], microseconds(from, timing->phase_end[phase]));
		from = timing->phase_end[phase];
	}
	json_object_set_new(object, "pooled", json_boolean(timing->pooled));
	json_object_set_new(object, "start_us", microseconds(timing->requested, from));
	json_object_set_new(object, "phases_us", phases);
	if (timing->first_exit)
		json_object_set_new(object, "first_exit_us",
		                    microseconds(timing->requested, timing->first_exit));
}
