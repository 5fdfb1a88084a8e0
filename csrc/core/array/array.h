/* An array: a view that owns a reference to its memory. Its geometry never changes. */
#pragma once

#include "core/array/forms.h"
#include "core/array/layout.h"

struct mpsx_array {
    mpsx_view view;
    mpsx_device *device;
    int64_t size;
    mpsx_form form;
    const char *why_unwritable; /* the end of the message "out ...", or NULL */
    atomic_long references;
    /* The ids of the last recordings that retained it and wrote it, so that each does so once. */
    _Atomic uint64_t held_by, written_by;
    int64_t geometry[];
};

/* The layout must lie inside its memory. */
mpsx_status mpsx_array_create(const mpsx_layout *layout, mpsx_array **array);

/* Finds the bytes that a layout covers, relative to its first element, and refuses more than the
 * limit. The shape must have been checked. An unused stride that is out of range becomes 0. */
mpsx_status mpsx_measure_span(mpsx_layout *layout, int64_t *start, int64_t *end);

mpsx_status mpsx_check_descriptor(const mpsx_descriptor *descriptor);

/* The row length of a new 4-bit array whose rows end in a spare nibble, or else 0. */
int64_t mpsx_odd_row_length(const mpsx_descriptor *descriptor);
/* Whether a 4-bit view's rows, of that odd length, end at the spare nibbles of a new array. */
bool mpsx_ends_at_spare_nibble(const mpsx_view *view, int64_t row_length);
