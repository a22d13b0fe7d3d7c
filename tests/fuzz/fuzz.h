/*
 * What every target runs on. The monitor frees little, since a VM is a process. So after each input the
 * memory, mappings and descriptors that are left are taken back, and the working folder is emptied.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdnoreturn.h>
#include <sys/types.h>

/* Descriptors from this number up outlive the monitor's fd_close_others(). */
enum { FUZZ_SAFE_FDS = 960 };

/* The Unix socket to which every connection to an IP address goes. */
#define FUZZ_TCP_SERVER "tcp"

/* The part of an input that has not been used. Past its end it reads as zeroes. */
struct feed {
	const uint8_t *bytes;
	size_t size;
};

/* Each target defines this. It starts in an empty folder, which is also $HOME. An exit ends only the input.
 */
void fuzz_one(struct feed *input);

uint64_t input_number(struct feed *input, size_t size);
#define input8(input) ((uint8_t)input_number(input, 1))
#define input16(input) ((uint16_t)input_number(input, 2))
#define input32(input) ((uint32_t)input_number(input, 4))
#define input64(input) input_number(input, 8)

/* The next `size` bytes, or as many as there are. A piece has its size in front, in 16 bits. */
struct feed input_take(struct feed *input, size_t size);
#define input_piece(input) input_take(input, input16(input))

/* A broken promise is a finding, like a sanitizer's report. */
#define require(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))
noreturn void fuzz_fail(const char *file, int line, const char *what);

/* A file with no name that holds those bytes, to be read from its start. */
int fuzz_file(struct feed contents);
void fuzz_write_file(const char *path, const void *bytes, size_t size);

/* Stream sockets that do not block. The second returns -1 if nothing listens. */
int fuzz_listen(const char *path);
int fuzz_connect(const char *path);

/* Runs `part`, and returns the status with which it tried to exit, or -1 if it returned. */
int fuzz_catch_exit(void (*part)(void *), void *argument);

/* Whether the caller is an input's code, and not libFuzzer's. */
bool fuzz_is_running(void);

/* fork(2) fails unless this says otherwise. With 0 the process goes on as the child; no other child is real.
 */
void fuzz_set_next_fork(pid_t result);
