/* The reading of a kernel or an initrd. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

uint64_t boot_file_size(int fd);

/* Fails unless it can read all `size` bytes. */
int boot_file_read(int fd, const char *path, void *to, uint64_t size, uint64_t offset, struct error *error);

/* Names the program that has packed a file, from its first 8 bytes; or returns NULL. */
const char *boot_file_compression(const void *start);

/* Which architecture's Linux a file is, from its first KERNEL_HEAD_SIZE bytes. An ELF file is neither. */
enum { KERNEL_HEAD_SIZE = 1024 };
bool boot_file_is_bzimage(const void *head);
bool boot_file_is_arm64_image(const void *head);
