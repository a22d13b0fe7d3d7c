/*
 * A restored VM's RAM maps its saved file, which may later be cut short. On a tmpfs, a hole in the file takes
 * a page when it is touched, and there may be none left. KVM retries such a fault for ever without a word, so
 * the event loop has to look.
 */
#pragma once

#include "core/ram.h"

struct monitor;

enum { RAM_FILE_CHECK_MS = 1000 };

/* RAM has been mapped from `start` in that file, which stays the caller's. */
int ram_file_adopt(struct ram *ram, int fd, uint64_t start, struct error *error);

/* For RAM that no longer maps it. */
void ram_file_close(struct ram *ram);

/* For a vCPU whose run has ended in EFAULT. Returns false if the file is not the cause. */
bool ram_file_explain_fault(struct monitor *monitor);

/* Ends the VM if the file was cut short, and puts other memory in place of holes that cannot be filled. */
void ram_file_watch(struct monitor *monitor);
