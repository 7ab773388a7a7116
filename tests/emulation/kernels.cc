// The GPU's kernels, compiled for the CPU.

#include "tests/emulation/dialect.h"
// Only now.
#include "ops/kernels.cu"
