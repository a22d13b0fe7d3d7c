/* A read-only PL031 clock with no alarm, showing the host's time. A guest takes its first date from it. */
#include "base/util.h"
#include "platform/virt/devices.h"
#include "platform/virt/layout.h"

enum { RTCDR = 0, RTCCR = 0xc, STARTED = 1, FIRST_ID = 0xfe0 };

static uint64_t pl031_read(struct device *device, uint64_t offset, const struct access *access)
{
	/* The part's number and ARM's mark, a byte to a register */
	static const uint8_t ids[] = { 0x31, 0x10, 0x14, 0x00, 0x0d, 0xf0, 0x05, 0xb1 };

	(void)device, (void)access;
	if (offset >= FIRST_ID)
		return ids[(offset - FIRST_ID) / sizeof(uint32_t)];
	if (offset == RTCDR)
		return (uint32_t)(clock_ns(CLOCK_REALTIME) / NS_PER_SECOND);
	return offset == RTCCR ? STARTED : 0;
}

const struct device_type pl031_type = {
	.attach = device_attach_nothing,
	.windows = { { RTC_SIZE, pl031_read, NULL } },
};
