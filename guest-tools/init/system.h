/* What every command expects to find: file systems, a terminal and a network. */
#pragma once

#include <stdbool.h>

void mount_kernel_file_systems(void);

/* The kernel mounts a disk read-only by default. Returns whether the root can now be written to. */
bool make_writable(bool keep_read_only);

/* Lets users other than root ping, listen on any port, and use FUSE and tun. */
void admit_all_users(void);

/* If the image has the runtime for WebAssembly modules, has the kernel start it for them. */
void register_wali(void);

/* The second is for another init, which gives the console to a session of its own choice. */
void take_console(void);
void release_console(void);

void raise_loopback(void);

/* Gives the host a name unless the kernel's command line has, and sees that it and localhost resolve. */
void name_host(bool from_file);

/* With `keep_own`, an /etc/resolv.conf that is not empty stays. */
void name_dns_servers(bool keep_own);

/* System V shared memory may take a quarter of the RAM that is free now. */
void limit_shared_segments(void);

/* Sets the host's, before any program can set another. */
void set_date(void);
