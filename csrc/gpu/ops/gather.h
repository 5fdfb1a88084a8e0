/* Guards for a vendor's gather, which leaves indices out of range unspecified. */
#pragma once

#include "gpu/base/dispatch.h"

/* Emits launches that check the (I,) `indices` against `length`, recording a fault, and write them
 * to `out` as contiguous int32 from 0 to length - 1, with 0 for any that is out of range. It makes
 * indices safe for a vendor's kernel. */
mpsx_status mpsx_gpu_plan_index_check(const mpsx_view *indices, int64_t length, mpsx_gpu_buffer out,
                                      int64_t index, const mpsx_gpu_target *target);

/* Emits launches that zero slices[:, i, :] wherever indices[i] is not from -length to length - 1,
 * and record no fault. `slices` is (outer, I, inner), contiguous, and of 8 bits or more. */
mpsx_status mpsx_gpu_plan_clear_faulted(const mpsx_view *indices, int64_t length,
                                        const mpsx_view *slices, const mpsx_gpu_target *target);
