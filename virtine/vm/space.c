#include "vm/space.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/util.h"
#include "vm/supervisor.h"

enum { ENTRIES = 512, LEVEL_BITS = 9, ENTRIES_AT_ONCE = 16 };

/* Bits of an entry that the CPU knows */
#define PRESENT UINT64_C(0x1)
#define WRITABLE UINT64_C(0x2)
#define USER UINT64_C(0x4)
#define ACCESSED UINT64_C(0x20)
#define DIRTY UINT64_C(0x40)
#define NO_EXECUTE (UINT64_C(1) << 63)
/* And bits that it leaves to us */
#define MAPPED (UINT64_C(1) << 9)   /* also with PROT_NONE, when it is not present */
#define CHANGED (UINT64_C(1) << 10) /* the entry is not the snapshot's */
#define FILLED (UINT64_C(1) << 11)  /* the snapshot's page is not all zeroes */
#define PRIVATE (UINT64_C(1) << 52) /* it is counted in private_pages */
#define BACKED (UINT64_C(1) << 53)  /* see space_mark_backed() */
#define HISTORY (DIRTY | FILLED | PRIVATE)

/* Each level's tables lie end to end, so they can be read as one array. */
static uint64_t *level(const struct address_space *space, int height)
{
	return (uint64_t *)(space->host + space->levels[height]);
}

int space_create(struct address_space *space, uint64_t end, uint64_t supervisor, struct error *error)
{
	uint64_t entries[SPACE_LEVELS] = { (end + supervisor) / GUEST_PAGE };

	*space = (struct address_space){ .end = end, .size = end + supervisor };
	for (int height = 0; height < SPACE_LEVELS; height++) {
		if (height)
			entries[height] = howmany(entries[height - 1], ENTRIES);
		space->levels[height] = space->size;
		space->size += howmany(entries[height], ENTRIES) * GUEST_PAGE;
	}
	space->host = ram_map_scratch(space->size);
	if (!space->host)
		return fail_errno(error, "cannot map %" PRIu64 " MiB for the guest", space->size / MIB);
	for (int height = 1; height < SPACE_LEVELS; height++)
		for (uint64_t i = 0; i < entries[height]; i++)
			level(space, height)[i] =
				(SPACE_PHYSICAL + space->levels[height - 1] + i * GUEST_PAGE) | PRESENT |
				WRITABLE | USER;
	return 0;
}

void space_destroy(struct address_space *space)
{
	if (space->host)
		munmap(space->host, space->size);
	space->host = NULL;
}

uint64_t space_root(const struct address_space *space)
{
	return SPACE_PHYSICAL + space->levels[SPACE_LEVELS - 1];
}

/* Marks the way down to the entry as the CPU would have, so that a reset finds it. */
static void set_entry(struct address_space *space, uint64_t page, uint64_t entry)
{
	level(space, 0)[page] = entry;
	level(space, 1)[page >> LEVEL_BITS] |= ACCESSED;
	level(space, 2)[page >> 2 * LEVEL_BITS] |= ACCESSED;
}

/* An entry that is not present has no address, which some CPUs would read from all the same (L1TF). */
static uint64_t entry_for(uint64_t page, int protection)
{
	if (protection == PROT_NONE)
		return MAPPED;
	return (SPACE_PHYSICAL + page * GUEST_PAGE) | MAPPED | PRESENT | ACCESSED |
	       (protection & PROT_WRITE ? WRITABLE : 0) | (protection & PROT_EXEC ? 0 : NO_EXECUTE);
}

static void replace_entry(struct address_space *space, uint64_t page, uint64_t entry)
{
	const uint64_t old = level(space, 0)[page];

	space->needs_flush |= old & PRESENT;
	set_entry(space, page, entry | CHANGED | (old & (entry ? HISTORY | BACKED : HISTORY)));
}

void space_map(struct address_space *space, uint64_t address, uint64_t size, int protection)
{
	for (uint64_t page = address / GUEST_PAGE; page < (address + size) / GUEST_PAGE; page++)
		replace_entry(space, page, entry_for(page, protection) | USER);
}

void space_map_supervisor(struct address_space *space, uint64_t address, int protection)
{
	set_entry(space, address / GUEST_PAGE, entry_for(address / GUEST_PAGE, protection) | DIRTY);
}

void space_mark_backed(struct address_space *space, uint64_t address, uint64_t size)
{
	for (uint64_t page = address / GUEST_PAGE; page < (address + size) / GUEST_PAGE; page++)
		set_entry(space, page, level(space, 0)[page] | BACKED | CHANGED);
}

bool space_has_backed(const struct address_space *space, uint64_t address, uint64_t size)
{
	for (uint64_t page = address / GUEST_PAGE; page < (address + size) / GUEST_PAGE; page++)
		if (level(space, 0)[page] & BACKED)
			return true;
	return false;
}

void space_clear(struct address_space *space, uint64_t address, uint64_t size)
{
	for (uint64_t page = address / GUEST_PAGE; page < (address + size) / GUEST_PAGE; page++) {
		const uint64_t entry = level(space, 0)[page];

		if (entry & MAPPED && entry & (DIRTY | FILLED)) {
			memset(space->host + page * GUEST_PAGE, 0, GUEST_PAGE);
			set_entry(space, page, entry | DIRTY);
		}
	}
}

void space_unmap(struct address_space *space, uint64_t address, uint64_t size)
{
	space_clear(space, address, size);
	for (uint64_t page = address / GUEST_PAGE; page < (address + size) / GUEST_PAGE; page++)
		if (level(space, 0)[page] & MAPPED)
			replace_entry(space, page, 0);
}

int space_protection(const struct address_space *space, uint64_t address)
{
	const uint64_t entry = address < space->end ? level(space, 0)[address / GUEST_PAGE] : 0;

	if (!(entry & PRESENT))
		return entry & MAPPED ? PROT_NONE : -1;
	return PROT_READ | (entry & WRITABLE ? PROT_WRITE : 0) | (entry & NO_EXECUTE ? 0 : PROT_EXEC);
}

static bool allows(const struct address_space *space, uint64_t address, uint64_t size, uint64_t bits)
{
	if (address > space->end || size > space->end - address)
		return false;
	for (uint64_t page = address / GUEST_PAGE; page * GUEST_PAGE < address + size; page++)
		if ((level(space, 0)[page] & bits) != bits)
			return false;
	return true;
}

const void *space_read(const struct address_space *space, uint64_t address, uint64_t size)
{
	if (!size)
		return space->host;
	return allows(space, address, size, PRESENT) ? space->host + address : NULL;
}

void *space_write(struct address_space *space, uint64_t address, uint64_t size)
{
	if (!size)
		return space->host;
	if (!allows(space, address, size, PRESENT | WRITABLE))
		return NULL;
	for (uint64_t page = address / GUEST_PAGE; page * GUEST_PAGE < address + size; page++)
		set_entry(space, page, level(space, 0)[page] | DIRTY);
	return space->host + address;
}

const char *space_string(const struct address_space *space, uint64_t address, size_t limit)
{
	for (uint64_t done = 0, step; done < limit; done += step) {
		const char *part;

		step = MIN(limit - done, GUEST_PAGE - (address + done) % GUEST_PAGE);
		part = space_read(space, address + done, step);
		if (!part)
			break;
		if (memchr(part, 0, step))
			return (const char *)space->host + address;
	}
	return NULL;
}

static int save_page(const struct address_space *space, uint64_t offset, int file)
{
	return io_write(file, space->host + offset, GUEST_PAGE, offset);
}

static int save_table(struct address_space *space, uint64_t table, int file)
{
	for (uint64_t page = table * ENTRIES; page < (table + 1) * ENTRIES; page++) {
		uint64_t *entry = &level(space, 0)[page];
		const bool filled = *entry & DIRTY && !is_zero(space->host + page * GUEST_PAGE, GUEST_PAGE);

		*entry = (*entry & ~(DIRTY | CHANGED)) | (filled ? FILLED : 0);
		if (filled && save_page(space, page * GUEST_PAGE, file) < 0)
			return -1;
	}
	return save_page(space, space->levels[0] + table * GUEST_PAGE, file);
}

static uint64_t table_count(const struct address_space *space)
{
	return (space->levels[1] - space->levels[0]) / GUEST_PAGE;
}

int space_save(struct address_space *space, int file)
{
	for (uint64_t table = 0; table < table_count(space); table++) {
		if (level(space, 1)[table] & ACCESSED && save_table(space, table, file) < 0)
			return -1;
		level(space, 1)[table] &= ~ACCESSED;
		level(space, 2)[table >> LEVEL_BITS] &= ~ACCESSED;
	}
	return io_write(file, level(space, 1), space->size - space->levels[1], space->levels[1]);
}

/* The first entry in [from, to) that has one of the bits, or `to`. Most have none, so it reads many at once.
 */
static inline uint64_t find(const uint64_t *entries, uint64_t from, uint64_t to, uint64_t bits)
{
	while (from < to) {
		uint64_t all = 0;

		if (from % ENTRIES_AT_ONCE) {
			if (entries[from] & bits)
				return from;
			from++;
			continue;
		}
#pragma GCC unroll 16
		for (int i = 0; i < ENTRIES_AT_ONCE; i++)
			all |= entries[from + i];
		if (entries[from] & bits)
			return from;
		from += all & bits ? 1 : ENTRIES_AT_ONCE;
	}
	return to;
}

/* Visits each index in [from, to) whose entry has one of the bits. */
#define for_each_with(index, entries, from, to, bits)                                                        \
	for (uint64_t index = (from); ((index) = find(entries, index, to, bits)) < (to); (index)++)

static void reset_table(struct address_space *space, const uint8_t *saved, uint64_t table)
{
	const uint64_t *saved_entries = (const uint64_t *)(saved + space->levels[0]);
	const uint64_t end = MIN((table + 1) * ENTRIES, space->end / GUEST_PAGE);
	uint64_t *entries = level(space, 0);

	for_each_with (page, entries, table * ENTRIES, end, DIRTY | CHANGED) {
		const uint64_t entry = entries[page], offset = page * GUEST_PAGE;

		entries[page] = saved_entries[page] | (entry & (DIRTY | PRIVATE) ? PRIVATE : 0);
		if (!(entry & DIRTY))
			continue;
		space->private_pages += !(entry & PRIVATE);
		if (entry & FILLED)
			memcpy(space->host + offset, saved + offset, GUEST_PAGE);
		else
			memset(space->host + offset, 0, GUEST_PAGE);
	}
}

/*
 * The supervisor writes to its mailbox in every call. If that left no dirty bit, then KVM works from its own
 * copy of the tables, which did not see the bits being cleared.
 */
static bool dirty_bits_work(struct address_space *space)
{
	uint64_t *entry = &level(space, 0)[(space->end + SUPERVISOR_MAILBOX) / GUEST_PAGE];
	const bool is_set = *entry & DIRTY;

	*entry &= ~DIRTY;
	return is_set;
}

/* The accessed bits of the upper levels lead to the few tables that a call has used. */
bool space_reset(struct address_space *space, const uint8_t *saved, uint64_t most_private)
{
	uint64_t *directories = level(space, 2), *tables = level(space, 1);
	const uint64_t count = table_count(space);

	if (!dirty_bits_work(space))
		return false;
	for (uint64_t directory = 0; directory * ENTRIES < count; directory++) {
		const uint64_t end = MIN((directory + 1) * ENTRIES, count);

		if (!(directories[directory] & ACCESSED))
			continue;
		directories[directory] &= ~ACCESSED;
		for_each_with (table, tables, directory * ENTRIES, end, ACCESSED) {
			tables[table] &= ~ACCESSED;
			reset_table(space, saved, table);
			if (space->private_pages > most_private)
				return false;
		}
	}
	return true;
}
