/* A read-only CMOS clock showing the host's time in UTC. A guest without kvmclock takes its date from it. */
#include <time.h>

#include "platform/pc/devices.h"

enum { SECOND = 0, MINUTE = 2, HOUR = 4, WEEKDAY = 6, DAY = 7, MONTH = 8, YEAR = 9, CENTURY = 0x32 };
enum { STATUS_A = 0xa, STATUS_B = 0xb, STATUS_D = 0xd, NORMAL_RATE = 0x26, HOURS_24 = 0x02, VALID = 0x80 };
enum { INDEX_MASK = 0x7f };

struct cmos_state {
	uint8_t index;
};

static uint8_t bcd(int value)
{
	return value / 10 % 10 << 4 | value % 10;
}

static uint8_t read_register(uint8_t index)
{
	time_t now = time(NULL);
	struct tm date;

	gmtime_r(&now, &date);
	const uint8_t registers[INDEX_MASK + 1] = {
		[SECOND] = bcd(date.tm_sec), [MINUTE] = bcd(date.tm_min),
		[HOUR] = bcd(date.tm_hour),  [WEEKDAY] = bcd(date.tm_wday + 1),
		[DAY] = bcd(date.tm_mday),   [MONTH] = bcd(date.tm_mon + 1),
		[YEAR] = bcd(date.tm_year),  [CENTURY] = bcd(19 + date.tm_year / 100),
		[STATUS_A] = NORMAL_RATE,    [STATUS_B] = HOURS_24,
		[STATUS_D] = VALID,
	};
	return registers[index & INDEX_MASK];
}

static uint64_t cmos_read(struct device *device, uint64_t offset, const struct access *access)
{
	const struct cmos_state *cmos = device->state;

	(void)access;
	return offset ? read_register(cmos->index) : UINT8_MAX;
}

static void cmos_write(struct device *device, uint64_t offset, const struct access *access, uint64_t value)
{
	struct cmos_state *cmos = device->state;

	(void)access;
	if (offset == 0)
		cmos->index = value;
}

static const struct field cmos_state_fields[] = { SAVED(cmos_state, index, 1), NOT_SAVED() };

const struct device_type cmos_type = {
	.state_size = sizeof(struct cmos_state),
	.fields = cmos_state_fields,
	.attach = device_attach_nothing,
	.windows = { { 2, cmos_read, cmos_write } },
};
