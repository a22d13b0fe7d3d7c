/* What a guest and the monitor say to each other. These values never change; see docs/reference/guests.md. */
#pragma once

#include <stdint.h>

/* HyperFork's port takes one byte. */
enum {
	CLASSIC_PORT = 0x1234,
	CLASSIC_SIGNATURE = 0x8b,
	CLASSIC_FORK = 0x10,
	CLASSIC_DONE = 0x20,
	CLASSIC_TIMER_RESET = 0x30,
};

/*
 * A request is one 32-bit IN, with the request in EAX and its argument in ECX. The answer replaces EAX,
 * and a negative one is a Linux errno. Being one instruction, it needs no lock between guest tasks.
 */
enum {
	REQUEST_PORT = 0x1238,
	REQUEST_VERSION = 0,
	REQUEST_FORK = 1,
	REQUEST_DONE = 2,

	/* Since version 2 */
	REQUEST_GENERATION = 3, /* 0 in a booted VM, and raised by each fork, reset and restore */
	REQUEST_NAME = 4, /* NAME_PIECE bytes of the VM's name from the given offset, padded with NULs */

	/* An older monitor answers these with -EOPNOTSUPP. Ask again after -EAGAIN. */
	REQUEST_CHECKPOINT = 5, /* 0 at once, and after each rewind how many there have been */
	REQUEST_REWIND = 6,
	REQUEST_DATE = 7,       /* that piece of the host's date in milliseconds: 0 for the low bits, or 1 */
	REQUEST_NEEDS_SYNC = 8, /* 1 if some of what this VM writes outlasts it, and otherwise 0 */
	REQUEST_KILLED = 9,     /* like REQUEST_DONE, for a command that this signal has killed */
};

/* REQUEST_VERSION is answered with the signature in the high half and the version in the low. */
enum { REQUEST_SIGNATURE = 0x4846, REQUEST_CURRENT_VERSION = 2 };

enum { NAME_PIECE = 3, DATE_PIECE_BITS = 30 };

/* Every read gives fresh random bytes from the host. */
enum { SEED_PORT = 0x123c };

/*
 * arm64 has no ports, so there they are registers in the fork page, which has 64 KiB to itself. The device
 * tree names it, and a program maps it from /dev/mem. Each access is one plain load or store, with no
 * writeback. A request is one 32-bit load into W0, with the request in W0 and its argument in W1.
 */
#define FORK_PAGE_NODE "fork-page@9010000"
#define FORK_PAGE_COMPATIBLE "hyperfork,fork-page"
enum {
	FORK_PAGE_ADDRESS = 0x9010000,
	FORK_PAGE_SIZE = 0x10000,
	FORK_PAGE_CLASSIC = 0x234,
	FORK_PAGE_REQUEST = 0x238,
	FORK_PAGE_SEED = 0x23c,
};

/* The vsock port that a client on the host calls from. It shows a clone which connections are its own. */
static inline uint32_t caller_port(uint32_t generation, uint32_t serial)
{
	return 1U << 30 | (generation & 0x3ff) << 20 | (serial & 0xfffff);
}
