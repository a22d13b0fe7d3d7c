/* What a guest and the monitor say to each other. These values never change; see docs/guest.md. */
#pragma once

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
};

/* REQUEST_VERSION is answered with the signature in the high half and the version in the low. */
enum { REQUEST_SIGNATURE = 0x4846, REQUEST_CURRENT_VERSION = 1 };

/* Every read gives fresh random bytes from the host. */
enum { SEED_PORT = 0x123c };
