#include "core/array/forms.h"

#include "core/base/dtype.h"

enum { DTYPE_BITS = 4, RANK_BITS = 5, LENGTH_BITS = 64 - DTYPE_BITS - RANK_BITS };
_Static_assert(MPSX_LAST_DTYPE < 1 << DTYPE_BITS, "a form holds every dtype");

mpsx_form mpsx_form_of(const mpsx_view *view) {
    mpsx_form form = 0;
    for (int32_t axis = 0; axis < view->rank; axis++) {
        int32_t bits = LENGTH_BITS / view->rank;
        if (view->shape[axis] >> bits != 0) {
            return 0;
        }
        form = form << bits | (mpsx_form)view->shape[axis];
    }
    return (form << RANK_BITS | (mpsx_form)view->rank) << DTYPE_BITS | (mpsx_form)view->dtype;
}
