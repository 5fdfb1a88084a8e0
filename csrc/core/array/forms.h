/* A cache of the calls that a kernel has accepted, keyed by the "form" of each array.
 *
 * An op's checks depend only on dtypes and shapes, and a loop repeats the same few. So those
 * encodes skip the checks, and cost the same whatever the op. */
#pragma once

#include "core/array/view.h"

/* A form: a dtype and a shape packed into one integer. 0, which never matches, if too large. */
typedef uint64_t mpsx_form;

mpsx_form mpsx_form_of(const mpsx_view *view);

enum { MPSX_REMEMBERED_CALLS = 4, MPSX_REMEMBERED_SOURCES = 6 };

/* Each entry is written once, its `out` last, so threads read them without a lock. */
typedef struct {
    _Atomic int32_t claimed;
    struct {
        _Atomic mpsx_form out;
        int32_t source_count;
        mpsx_form sources[MPSX_REMEMBERED_SOURCES];
    } calls[MPSX_REMEMBERED_CALLS];
} mpsx_accepted_forms;
