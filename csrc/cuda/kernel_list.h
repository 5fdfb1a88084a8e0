/* Lists the kernels, so that the tests can compile each of them with no GPU. */
#pragma once

#include "core/base/system.h"

/* Names kernel `index` of those that run on an architecture, or fails with MPSX_ERROR_INDEX after
 * the last. With `compile`, also compiles it. */
MPSX_PRIVATE_API mpsx_status mpsx_cuda_test_kernel(int32_t index, int32_t architecture,
                                                   bool compile, char name[64]);
