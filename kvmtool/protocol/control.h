/* The control socket's messages, little-endian. These values never change; see docs/reference/protocol.md. */
#pragma once

#include <stdint.h>

struct message_header {
	uint32_t type, size;
};

enum message_type {
	/* kvmtool's and HyperFork's. Their replies, if any, have no header. */
	MESSAGE_BALLOON = 1,
	MESSAGE_DEBUG = 2,
	MESSAGE_STAT = 3,
	MESSAGE_PAUSE = 4,
	MESSAGE_RESUME = 5,
	MESSAGE_STOP = 6,
	MESSAGE_PID = 7,
	MESSAGE_STATE = 8,
	MESSAGE_FORK = 9,

	/* A JSON object, always answered with another under the same header. */
	MESSAGE_JSON = 256,
};

enum { STATE_RUNNING = 0, STATE_PAUSED = 1 };

/* MESSAGE_FORK's payload. The name follows, with no terminator. */
struct classic_fork {
	uint8_t detach, padding[3];
	uint32_t name_size;
};

enum { DEBUG_DUMP = 1, DEBUG_NMI = 2, DEBUG_SYSRQ = 4 };

/* MESSAGE_DEBUG's payload */
struct classic_debug {
	uint32_t actions, vcpu;
	uint8_t sysrq, padding[3];
};

/* MESSAGE_STAT's reply is ten of these. */
struct __attribute__((packed)) classic_statistic {
	uint16_t tag;
	uint64_t value;
};

/* The most that --max-clones can allow, and the largest pool. */
enum { CLONES_MAX = 65536, POOL_MAX = 512 };

enum { TIMEOUT_MAX_SECONDS = 1000000000 };

enum { REQUEST_MAX_BYTES = 64 << 10, REPLY_MAX_BYTES = 64 << 20 };
