/* The dtypes and shapes that a kernel has already accepted.
 *
 * An op's checks depend on nothing else, and a loop encodes a kernel with the same few again and
 * again, so those encodes skip the checks and cost the same whatever the op.
 */
#pragma once

#include "core/array/view.h"

/* A dtype and a shape, packed without loss; or 0, which never matches, if they do not fit. */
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
