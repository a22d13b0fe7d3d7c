/* Binds a module's imports to the calls and memories that the runtime has. */
#pragma once

#include "module.h"

/* Fails unless WALI has each import. */
void imports_resolve(const struct module *module);
void imports_create_memories(void);
/* Whether the module was built for threads. A second instance of any other would write its data afresh. */
bool imports_allow_threads(void);
/* Gives the calling thread an instance. */
void imports_instantiate(void);
