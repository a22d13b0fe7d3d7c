/* The guest's side of the monitor's ports. All calls need root, and fail with -1 and errno. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * Makes `count` clones. Returns 0 in the source once all of them run, and 1 to `count` in the clones,
 * whose kernel generators are reseeded by then. On failure no clone exists.
 */
int hyperfork_fork(unsigned int count);

/*
 * In a resettable clone, sets the point to rewind to. Returns 0, and again after each rewind, with the
 * kernel's generator reseeded, how many there have been.
 */
int hyperfork_checkpoint(void);

/* Goes back to that point. Returns only on failure. */
int hyperfork_rewind(void);

/* Ends this VM with a status from 0 to 255, after a sync if its writes outlast it. Returns only on failure.
 */
int hyperfork_done(unsigned int status);

/* The same for a command that a signal has killed. An older monitor fails it with EOPNOTSUPP. */
int hyperfork_killed(unsigned int signal);

/* Has the monitor print a `Counter` line and restart its timer. */
int hyperfork_timer_reset(void);

/*
 * On x86, access to the ports belongs to a thread, and passes to the programs it starts. On arm64 it belongs
 * to a process and its children, until they exec. The calls above get their own.
 */
int hyperfork_open_ports(void);
void hyperfork_close_ports(void);

/* These need open ports, and make no system call. The name is cut to fit, and its length returned. */
int hyperfork_generation(void);
size_t hyperfork_name(char *name, size_t size);
void hyperfork_random(uint32_t *words, unsigned int count);

/* The host's date in milliseconds. The second gives only its low DATE_PIECE_BITS, for a third of the cost. */
int64_t hyperfork_date(void);
int hyperfork_date_low_bits(void);

/* Mixes bytes from the host into the kernel's generator, which is open as `generator`, and reseeds it. */
int hyperfork_reseed(int generator);

/* Explains an errno value left by these calls. */
const char *hyperfork_strerror(int error);
