/* Sorting, and the search of what is sorted. */
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

typedef struct {
    int32_t axis;
    int64_t count;
    bool descending, gives_indices;
} parameters;

static mpsx_status describe_sort(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    MPSX_TRY(mpsx_check_unpacked(x, "x"));
    MPSX_TRY(mpsx_check_axis(self->axis, x->rank, x->shape));
    int32_t axis = mpsx_axis_from_start(self->axis, x->rank);
    if (x->shape[axis] > INT32_MAX) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "axis %" PRId32 " of shape %s is past the limit of 2^31 - 1", self->axis,
                         mpsx_view_shape_text(x).text);
    }
    if (self->count > x->shape[axis]) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "axis %" PRId32 " of shape %s has fewer than %" PRId64 " elements",
                         self->axis, mpsx_view_shape_text(x).text, self->count);
    }
    mpsx_describe_like(x, result);
    result->dtype = self->gives_indices ? MPSX_INT64 : x->dtype;
    result->shape[axis] = self->count < 0 ? x->shape[axis] : self->count;
    return MPSX_OK;
}

static void lower_sort(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    const parameters *self = mpsx_parameters(call->kernel);
    mpsx_layout x = mpsx_layout_of(call->sources[0]);
    if (!self->gives_indices) {
        mpsx_prepare_move(lowering, &x, out);
    }
    mpsx_view_as_rows(&x, out, mpsx_axis_from_start(self->axis, x.rank));
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SORT);
    mpsx_add_result(lowering, command, &command->sort.out, out);
    mpsx_add_source(lowering, command, &command->sort.source, &x);
    command->sort.descending = self->descending;
    command->sort.gives_indices = self->gives_indices;
}

static const mpsx_kernel_type sort_type = {"Sort", 1, 1, describe_sort, .lower = lower_sort};

mpsx_status mpsx_kernel_sort(int32_t axis, bool descending, int64_t count, bool gives_indices,
                             mpsx_kernel **kernel) {
    if (count < -1) {
        return mpsx_fail(MPSX_ERROR_VALUE, "Sort: a count cannot be %" PRId64, count);
    }
    parameters self = {axis, count, descending, gives_indices};
    return mpsx_kernel_create(&sort_type, &self, sizeof self, kernel);
}

static mpsx_status describe_search(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_view *sorted = mpsx_source(call, 0), *values = mpsx_source(call, 1);
    MPSX_TRY(mpsx_check_unpacked(sorted, "the sorted array"));
    if (sorted->rank != 1) {
        return mpsx_fail(MPSX_ERROR_VALUE, "the sorted array has shape %s, but must be a vector",
                         mpsx_view_shape_text(sorted).text);
    }
    if (values->dtype != sorted->dtype) {
        return mpsx_fail(MPSX_ERROR_TYPE, "takes sources of one dtype, not %s and %s",
                         mpsx_dtype_name(sorted->dtype), mpsx_dtype_name(values->dtype));
    }
    mpsx_describe_like(values, result);
    result->dtype = MPSX_INT64;
    return MPSX_OK;
}

static void lower_search(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout sorted = mpsx_layout_of(call->sources[0]),
                values = mpsx_layout_of(call->sources[1]);
    if (sorted.shape[0] == 0) {
        mpsx_layout zeros = mpsx_zeros(lowering->ir, out->dtype, out->rank, out->shape);
        mpsx_emit_copy(lowering, &zeros, out);
        return;
    }
    mpsx_simplify_axes((mpsx_layout *[]){out, &values}, 2);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SEARCH);
    mpsx_add_result(lowering, command, &command->search.out, out);
    mpsx_add_source(lowering, command, &command->search.sorted, &sorted);
    mpsx_add_source(lowering, command, &command->search.values, &values);
    command->search.counts_equal = *(const bool *)mpsx_parameters(call->kernel);
}

static const mpsx_kernel_type search_type = {"SearchSorted", 2, 2, describe_search,
                                             .lower = lower_search};

mpsx_status mpsx_kernel_search_sorted(bool counts_equal, mpsx_kernel **kernel) {
    return mpsx_kernel_create(&search_type, &counts_equal, sizeof counts_equal, kernel);
}
