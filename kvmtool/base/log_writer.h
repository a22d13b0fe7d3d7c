/* How far a console's log has been written. It starts zeroed. */
#pragma once

#include <stdint.h>

struct log_writer {
	uint64_t end;  /* counts all bytes ever logged */
	uint64_t lost; /* bytes dropped since the last one that was logged */
};
