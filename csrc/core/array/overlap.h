/* Whether views share elements. */
#pragma once

#include "core/array/view.h"

/* The answer is exact, so interleaved views do not overlap. For very irregular strides the search
 * gives up and returns true. */
bool mpsx_views_overlap(const mpsx_view *a, const mpsx_view *b);

/* The same elements, in the same order, as the same dtype. */
bool mpsx_views_coincide(const mpsx_view *a, const mpsx_view *b);

/* False for every view that slicing and transposing can make of a new array. */
bool mpsx_view_may_overlap_itself(const mpsx_view *view);
