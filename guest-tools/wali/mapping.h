/* mmap and its kin, inside linear memory. Each takes the call's arguments, with addresses as the module gave
 * them. */
#pragma once

/* Call it after memory_adopt. */
void mapping_begin(void);

long call_mmap(long *arguments);
long call_munmap(long *arguments);
long call_mremap(long *arguments);
long call_mprotect(long *arguments);
long call_msync(long *arguments);
long call_madvise(long *arguments);
long call_brk(long *arguments);

/* The instruction memory.grow. */
long hook_grow(long *arguments);

/* A fork must not copy the list of free pages while another thread changes it. */
void mapping_lock(void);
void mapping_unlock(void);
