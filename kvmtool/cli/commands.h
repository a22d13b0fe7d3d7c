/* The subcommands, and what they share. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

#include <jansson.h>

#include "base/diag.h"
#include "base/options.h"
#include "family/record.h"

int command_balloon(int argc, char **argv);
int command_call(int argc, char **argv);
int command_checkpoint(int argc, char **argv);
int command_console(int argc, char **argv);
int command_cp(int argc, char **argv);
int command_debug(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_exec(int argc, char **argv);
int command_export_disk(int argc, char **argv);
int command_fork(int argc, char **argv);
int command_forward(int argc, char **argv);
int command_image(int argc, char **argv);
int command_list(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_migrate(int argc, char **argv);
int command_pause(int argc, char **argv);
int command_reset(int argc, char **argv);
int command_restore(int argc, char **argv);
int command_resume(int argc, char **argv);
int command_run(int argc, char **argv);
int command_sandbox(int argc, char **argv);
int command_save(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_setup(int argc, char **argv);
int command_stat(int argc, char **argv);
int command_stop(int argc, char **argv);
int command_template(int argc, char **argv);
int command_timeout(int argc, char **argv);
int command_top(int argc, char **argv);
int command_wait(int argc, char **argv);

#define NAME_FLAG(target)                                                                                    \
	{                                                                                                    \
		'n', "name", "NAME", "the VM", .text = (target)                                              \
	}
#define FORCE_FLAG(target)                                                                                   \
	{                                                                                                    \
		0, "force", NULL, "do not first have the guest write out its caches", .on = (target)         \
	}
#define ALL_FLAG(target)                                                                                     \
	{                                                                                                    \
		'a', "all", NULL, "every live VM", .on = (target)                                            \
	}

int open_record_or_die(int home, const char *name, struct record *record);

/* For a request to the VM `name` that has failed. */
noreturn void die_of_refusal(const char *name, const struct error *error);

/* For a request that needs no work. It takes over `request`, and returns the reply. */
json_t *call_or_die(int home, const char *name, json_t *request);

void require_name(const struct syntax *syntax, const char *name);
void require_name_or_all(const struct syntax *syntax, const char *name, bool all);

/* Takes over `value`. */
void print_json(json_t *value);
