#pragma once

/* Defines what the linker's --wrap puts in place of `name`. fuzz.mk finds the names. The original is
 * real_NAME. */
#define WRAP(type, name, ...)                                                                                \
	type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                              \
	type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                              \
	type wrap_##name(__VA_ARGS__)

/* The same, for a function of the monitor's, whose type may change. */
#define STAND_IN(type, name, ...)                                                                            \
	_Static_assert(__builtin_types_compatible_p(typeof(name), type(__VA_ARGS__)),                        \
	               "the type of " #name " has changed");                                                 \
	WRAP(type, name, __VA_ARGS__)
