#pragma once

#include_next <spawn.h>

#if defined(__GLIBC__) && __GLIBC_MINOR__ < 34
#include <errno.h>
#include <unistd.h>

#ifndef CLOSE_RANGE_CLOEXEC
#define CLOSE_RANGE_CLOEXEC (1U << 2)
#endif

/* This marks the caller's own descriptors close-on-exec, which most of ours are already. */
#define posix_spawn_file_actions_addclosefrom_np(actions, first)                                             \
	(close_range(first, ~0U, CLOSE_RANGE_CLOEXEC) < 0 ? errno : 0)
#endif
