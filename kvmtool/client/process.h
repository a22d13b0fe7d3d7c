/* What a process of the host uses, as /proc shows it. Reading fails if the process has gone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

struct process_memory {
	int64_t private_kib, shared_kib;

	/* Its part of each page that it maps, so these add up over processes. The second is within the first.
	 */
	int64_t proportional_kib, proportional_shmem_kib;
	int64_t shared_hugetlb_kib; /* which the kernel does not divide so */
};

bool process_read_memory(pid_t pid, struct process_memory *memory);

/* These give 0 if they fail. `with_children` adds those that it has reaped. */
int64_t process_page_tables_kib(pid_t pid);
int64_t process_cpu_ms(pid_t pid, bool with_children);

/* Calls `visit` for each descriptor that is open on a disk layer. */
void process_scan_layers(pid_t pid, void (*visit)(const struct stat *layer, void *context), void *context);

/* Calls `visit` for each process of the host. */
void process_scan(void (*visit)(pid_t pid, void *context), void *context);
