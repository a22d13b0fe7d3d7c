/* How init reports a failure, and ends the VM. */
#pragma once

enum { STATUS_INIT_FAILED = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127, STATUS_SIGNAL = 128 };

/* Prints "cannot ACTION OBJECT" and errno's text. The second then ends the VM. */
void complain(const char *action, const char *object);
_Noreturn void fail(const char *action, const char *object);

_Noreturn void end_vm(int status);
_Noreturn void end_vm_as_killed(int signal);
