#pragma once

#define LKVM_VERSION "0.1.0-hyperfork"
