/* Stands in for a family's keeper. Every VM is called "vm", and its links lead to peers. */
#pragma once

#define CONTROL_SOCKET "vm.sock"
#define VSOCK_SOCKET "vm.vsock"
