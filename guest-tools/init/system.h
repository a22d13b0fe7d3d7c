/* What every command expects to find: file systems, a terminal and a network. */
#pragma once

#include <stdbool.h>

/* Returns the file's first line without its end, or NULL. The caller frees it. */
char *read_line(const char *path);

void mount_kernel_file_systems(void);
void take_console(void);
void make_writable(bool keep_read_only);
void raise_loopback(void);
void name_host(void);
void name_dns_servers(void);
