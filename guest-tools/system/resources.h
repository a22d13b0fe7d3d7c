/* The limits that commands start with. */
#pragma once

/* Raises this process's own, for its children to inherit. What the kernel refuses stays as it is. */
void resources_raise_limits(void);
