#include "core/array/overlap.h"

#include <stdlib.h>

#include "core/base/dtype.h"
#include "core/base/system.h"

enum { SEARCH_STEPS = 1024 };

/* Any multiple of `stride`, from 0 to `most` times. Strides here count nibbles. */
typedef struct {
    int64_t stride, most;
} term;

/* In order of falling stride. */
typedef struct {
    term terms[2 * (MPSX_MAX_RANK + 1)];
    int32_t count;
    int64_t span; /* the greatest sum */
} sums;

static void add_term(sums *all, int64_t stride, int64_t most) {
    int32_t place = all->count++;
    for (; place > 0 && all->terms[place - 1].stride < stride; place--) {
        all->terms[place] = all->terms[place - 1];
    }
    all->terms[place] = (term){stride, most};
    all->span += stride * most;
}

/* Adds the terms that reach each of a view's nibbles from its lowest, and returns how far below
 * the first element that is. */
static int64_t add_view(sums *all, const mpsx_view *view) {
    int64_t width = mpsx_bits(view->dtype) / 4, below = 0;
    if (width > 1) {
        add_term(all, 1, width - 1);
    }
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int64_t stride = view->strides[axis] * width, most = view->shape[axis] - 1;
        if (most > 0 && stride != 0) {
            add_term(all, llabs(stride), most);
            below -= mpsx_min(stride, 0) * most;
        }
    }
    return below;
}

static bool can_reach(const term *next, const term *end, int64_t span, int64_t target,
                      int32_t *steps_left) {
    if (target < 0 || target > span) {
        return false;
    }
    if (target == 0 || next == end) {
        return target == 0;
    }
    int64_t stride = next->stride, most = 0;
    for (; next < end && next->stride == stride; next++) {
        most += next->most;
    }
    int64_t rest = span - stride * most;
    for (int64_t times = mpsx_min(most, target / stride);
         times >= 0 && target - times * stride <= rest; times--) {
        if (--*steps_left < 0 || can_reach(next, end, rest, target - times * stride, steps_left)) {
            return true;
        }
    }
    return false;
}

bool mpsx_views_overlap(const mpsx_view *a, const mpsx_view *b) {
    if (!mpsx_memories_meet(a->memory, b->memory) || mpsx_view_size(a) == 0 ||
        mpsx_view_size(b) == 0) {
        return false;
    }
    /* They overlap if steps up from a's lowest nibble and down from b's highest can meet. */
    sums all = {.count = 0};
    int64_t a_lowest = -add_view(&all, a);
    int64_t a_span = all.span;
    int64_t b_lowest = 2 * (mpsx_view_address(b) - mpsx_view_address(a)) - add_view(&all, b);
    int64_t b_highest = b_lowest + (all.span - a_span);
    int32_t steps_left = SEARCH_STEPS;
    return can_reach(all.terms, all.terms + all.count, all.span, b_highest - a_lowest, &steps_left);
}

bool mpsx_views_coincide(const mpsx_view *a, const mpsx_view *b) {
    if (mpsx_view_address(a) != mpsx_view_address(b) || a->dtype != b->dtype ||
        !mpsx_same_shape(a->rank, a->shape, b->rank, b->shape)) {
        return false;
    }
    for (int32_t axis = 0; axis < a->rank; axis++) {
        if (a->shape[axis] > 1 && a->strides[axis] != b->strides[axis]) {
            return false;
        }
    }
    return true;
}

bool mpsx_view_may_overlap_itself(const mpsx_view *view) {
    /* Set member by member, to avoid zeroing the terms for every new array. */
    sums all;
    all.count = 0;
    all.span = 0;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] > 1) {
            add_term(&all, llabs(view->strides[axis]), view->shape[axis] - 1);
        }
    }
    int64_t inner_span = 0;
    for (int32_t i = all.count - 1; i >= 0; i--) {
        if (all.terms[i].stride <= inner_span) {
            return true;
        }
        inner_span += all.terms[i].stride * all.terms[i].most;
    }
    return false;
}
