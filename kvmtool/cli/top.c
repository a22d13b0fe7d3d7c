#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/screen.h"
#include "client/fleet_tree.h"
#include "client/fleet_usage.h"

#define COLUMNS "%7s %-12s %5s %8s %7s %7s %7s  %s"

/* A share of the CPU takes two samples, and the first picture should not be long in coming. */
#define FIRST_DELAY_NS (NS_PER_SECOND / 2)

enum { TOP_PATIENCE_MS = 1000 };

struct sample {
	struct fleet fleet;
	int64_t at;
	json_t *cpu_ms; /* by the key of each VM and family */
};

struct cell {
	char text[40];
};

struct ranked_family {
	const struct fleet_family *family;
	double cpu_percent;
};

static struct cell key_of(const struct fleet_vm *vm, bool of_family)
{
	struct cell key;

	snprintf(key.text, sizeof(key.text), "%" PRIx64 "%s%d", vm->record.family, of_family ? "+" : "-",
	         of_family && vm->record.family ? 0 : vm->record.pid);
	return key;
}

static int take_sample(int home, struct sample *sample, struct error *error)
{
	struct fleet *fleet = &sample->fleet;

	*sample = (struct sample){ .fleet.home = home, .cpu_ms = json_object() };
	if (fleet_add_live(fleet, TOP_PATIENCE_MS, error) < 0)
		return -1;
	fleet_find_families(fleet);
	fleet_link_trees(fleet);
	sample->at = now_ns();
	fleet_measure(fleet);
	for (size_t i = 0; i < fleet->count; i++) {
		const struct fleet_vm *vm = &fleet->vms[i];

		json_object_set_new(sample->cpu_ms, key_of(vm, false).text, json_integer(vm->usage.cpu_ms));
		json_object_set_new(sample->cpu_ms, key_of(vm, true).text,
		                    json_integer(vm->family->usage.cpu_ms));
	}
	return 0;
}

static void free_sample(struct sample *sample)
{
	fleet_free(&sample->fleet);
	json_decref(sample->cpu_ms);
}

/* What is new has taken all its time since the last sample. */
static double cpu_percent(const struct sample *before, const struct sample *now, struct cell key)
{
	const json_int_t taken_ms = json_integer_value(json_object_get(now->cpu_ms, key.text)) -
	                            json_integer_value(json_object_get(before->cpu_ms, key.text));

	return 100 * ((double)MAX(taken_ms, 0) / 1000) / ((double)(now->at - before->at) / NS_PER_SECOND);
}

static struct cell number_cell(double number)
{
	struct cell cell;

	snprintf(cell.text, sizeof(cell.text), "%.0f", number);
	return cell;
}

static struct cell time_cell(int64_t ms)
{
	struct cell cell;

	snprintf(cell.text, sizeof(cell.text), "%" PRId64 ":%02d.%d", ms / 60000, (int)(ms / 1000 % 60),
	         (int)(ms / 100 % 10));
	return cell;
}

static struct cell size_cell(int64_t kib)
{
	const char *unit = "KMGT";
	double size = (double)kib;
	struct cell cell;

	for (; size >= 1024 && unit[1]; unit++)
		size /= 1024;
	snprintf(cell.text, sizeof(cell.text), "%.*f%c", *unit != 'K', size, *unit);
	return cell;
}

static int busiest_first(const void *a, const void *b)
{
	const struct ranked_family *left = a, *right = b;

	return COMPARE(right->cpu_percent, left->cpu_percent) ?: COMPARE(left->family, right->family);
}

static void draw_family(struct screen *screen, const struct sample *before, const struct sample *now,
                        const struct ranked_family *ranked)
{
	const struct family_usage *total = &ranked->family->usage;
	struct cell count;

	snprintf(count.text, sizeof(count.text), "(total of %zu)", ranked->family->count);
	screen_line(screen, COLUMNS, "-", "family", number_cell(ranked->cpu_percent).text,
	            time_cell(total->cpu_ms).text, size_cell(total->memory_kib).text, "-",
	            size_cell(total->disk_kib).text, count.text);
	for (const struct fleet_vm *vm = ranked->family->first_root; vm; vm = fleet_tree_next(vm))
		screen_line(screen, COLUMNS, number_cell(vm->record.pid).text, vm->state,
		            number_cell(cpu_percent(before, now, key_of(vm, false))).text,
		            time_cell(vm->usage.cpu_ms).text, size_cell(vm->usage.private_kib).text,
		            size_cell(vm->usage.shared_kib).text, size_cell(vm->usage.private_disk_kib).text,
		            fleet_tree_label(vm).text);
}

static void draw(struct screen *screen, const struct sample *before, const struct sample *now)
{
	const struct fleet *fleet = &now->fleet;
	struct ranked_family *ranking = fleet_resize(NULL, fleet->family_count, sizeof(*ranking));
	int64_t memory_kib = 0, disk_kib = 0;
	double percent = 0;

	for (size_t i = 0; i < fleet->family_count; i++) {
		const struct fleet_family *family = &fleet->families[i];

		ranking[i] = (struct ranked_family){ family,
			                             cpu_percent(before, now, key_of(family->vms[0], true)) };
		percent += ranking[i].cpu_percent;
		memory_kib += family->usage.memory_kib;
		disk_kib += family->usage.disk_kib;
	}
	qsort(ranking, fleet->family_count, sizeof(*ranking), busiest_first);
	screen_begin(screen);
	screen_line(screen, "VMs: %zu, families: %zu, CPU: %.0f%%, memory: %s, disk: %s", fleet->count,
	            fleet->family_count, percent, size_cell(memory_kib).text, size_cell(disk_kib).text);
	screen_line(screen, COLUMNS, "PID", "STATE", "CPU%", "TIME", "PRIVATE", "SHARED", "DISK", "NAME");
	for (size_t i = 0; i < fleet->family_count; i++)
		draw_family(screen, before, now, &ranking[i]);
	screen_end(screen);
	free(ranking);
}

int command_top(int argc, char **argv)
{
	const char *delay = "2";
	long count = LONG_MAX;
	const struct flag flags[] = {
		{ 'd', "delay", "SECONDS", "the time between updates (default 2)", .text = &delay },
		{ 0, "count", "N", "exit after N updates", 1, INT_MAX, .integer = &count },
		{ 0 },
	};
	const struct syntax syntax = { "top", "[FLAGS]", flags, NULL };
	struct screen screen;
	struct sample sample;
	struct error error;
	int64_t delay_ns;
	int home, result;

	options_parse(&syntax, argc, argv);
	delay_ns = options_seconds(&syntax, "delay", delay);
	home = open_home_or_die();
	screen_open(&screen);
	result = take_sample(home, &sample, &error);
	for (long shown = 0; result == 0 && shown < count &&
	                     screen_wait(&screen, shown ? delay_ns : MIN(delay_ns, FIRST_DELAY_NS));
	     shown++) {
		struct sample before = sample;

		result = take_sample(home, &sample, &error);
		if (result == 0)
			draw(&screen, &before, &sample);
		free_sample(&before);
	}
	free_sample(&sample);
	screen_close(&screen);
	return result < 0 ? complain(&error) : 0;
}
