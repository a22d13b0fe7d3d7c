#pragma once

#include <linux/kvm.h>

int kvm_open(void);

/* What every vCPU reports from now on. */
void kvm_set_registers(const struct kvm_regs *values);
