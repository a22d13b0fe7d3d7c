/* Clients that wait in a listening socket. */
#pragma once

/* Closes those that wait now. The socket must be non-blocking. */
void callers_refuse(int listener);
