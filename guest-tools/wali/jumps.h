/* The runtime's half of setjmp and longjmp. code.c has the other. */
#pragma once

/* HOOK_SETJMP: the jmp_buf, whether to save the signal mask, the frame, the site, and what HOOK_CATCH
 * returned. */
long hook_setjmp(long *arguments);
/* HOOK_CATCH: takes a frame. If the longjmp under way goes there, it returns the value above the site;
 * otherwise 0. */
long hook_catch(long *arguments);

long call_longjmp(long *arguments);
/* Reached only through a pointer, since direct calls are rewritten. */
long call_setjmp(long *arguments);
