#pragma once

#include_next <seccomp.h>

#include <sys/syscall.h>

/* SCMP_SYS() stands for these. */
#undef __SNR_landlock_create_ruleset
#undef __SNR_landlock_add_rule
#undef __SNR_landlock_restrict_self
#define __SNR_landlock_create_ruleset SYS_landlock_create_ruleset
#define __SNR_landlock_add_rule SYS_landlock_add_rule
#define __SNR_landlock_restrict_self SYS_landlock_restrict_self
