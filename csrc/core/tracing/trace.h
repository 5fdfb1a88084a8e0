/* The trace that this thread is making. All of these are for when mpsx_current_tracer is set. */
#pragma once

#include "core/array/tracer.h"
#include "core/ops/common/kernel.h"

/* Records checked calls. But if they make small arrays of constants alone, it gives those arrays
 * bytes and sets `runs_now`: that is how constants are folded. */
mpsx_status mpsx_trace_calls(const mpsx_call *calls, int64_t count, bool *runs_now);

/* Fails unless the host may read the array, which it may if that is a constant. */
mpsx_status mpsx_trace_check_read(const mpsx_array *array);

/* Gives the array that the host should write in place of `array`: itself, or a new constant whose
 * copy to it is recorded. The caller releases that. */
mpsx_status mpsx_trace_redirect_write(mpsx_array *array, mpsx_array **target);
