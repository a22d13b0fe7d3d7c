/* The files that tell programs what this host is called. These fail with -1 and errno. */
#pragma once

#define HOSTS_FILE "/etc/hosts"
#define HOST_NAME_FILE "/etc/hostname"

/* Adds localhost and the host's own name to /etc/hosts, where it lacks them. */
int names_complete_hosts(void);

/* Adds a name that is known to be new. */
int names_add_host(const char *name);

/* Makes /etc/hostname say the host's name, if the image has that file. */
int names_write_host_name(void);
