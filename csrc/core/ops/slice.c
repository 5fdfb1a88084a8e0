/* StridedSlice and its gradient. */
#include <inttypes.h>

#include "core/base/system.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"
#include "core/ops/elementwise.h"

typedef struct {
    mpsx_slice slices[MPSX_MAX_RANK];
    int32_t count;
} parameters;

typedef struct {
    int32_t rank;
    int64_t starts[MPSX_MAX_RANK], steps[MPSX_MAX_RANK], lengths[MPSX_MAX_RANK];
} selection;

/* As Python's slice.indices: going backwards, -1 is the place before the first element. */
static int64_t resolve_bound(int64_t bound, int64_t length, bool backwards, bool is_start) {
    int64_t lowest = backwards ? -1 : 0, highest = backwards ? length - 1 : length;
    if (bound == MPSX_SLICE_DEFAULT) {
        return is_start == backwards ? highest : lowest;
    }
    return bound < 0 ? mpsx_max(bound + length, lowest) : mpsx_min(bound, highest);
}

static void select_elements(const mpsx_kernel *kernel, int32_t rank, const int64_t *shape,
                            selection *selected) {
    const parameters *self = mpsx_parameters(kernel);
    selected->rank = rank;
    for (int32_t axis = 0; axis < rank; axis++) {
        mpsx_slice slice = axis < self->count ? self->slices[axis] : (mpsx_slice){0, INT64_MAX, 1};
        bool backwards = slice.step < 0;
        int64_t start = resolve_bound(slice.start, shape[axis], backwards, true);
        int64_t stop = resolve_bound(slice.stop, shape[axis], backwards, false);
        int64_t distance = backwards ? start - stop : stop - start;
        int64_t pace = backwards ? -slice.step : slice.step;
        int64_t length = distance <= 0 ? 0 : pace == 1 ? distance : (distance - 1) / pace + 1;
        selected->starts[axis] = length > 0 ? start : 0;
        selected->steps[axis] = length > 1 ? slice.step : 1;
        selected->lengths[axis] = length;
    }
}

/* Cuts a layout down to the selected elements. Fails where those start in the middle of a byte. */
static bool try_cut(mpsx_layout *layout, const selection *selected) {
    int64_t first = 0;
    for (int32_t axis = 0; axis < selected->rank; axis++) {
        first += selected->starts[axis] * layout->strides[axis];
    }
    if (first * mpsx_bits(layout->dtype) % 8 != 0) {
        return false;
    }
    layout->offset += first * mpsx_bits(layout->dtype) / 8;
    for (int32_t axis = 0; axis < selected->rank; axis++) {
        layout->shape[axis] = selected->lengths[axis];
        layout->strides[axis] *= selected->steps[axis];
    }
    return true;
}

static const mpsx_window *add_window(mpsx_lowering *lowering, mpsx_command *command,
                                     const mpsx_layout *whole, mpsx_access access,
                                     const selection *selected) {
    size_t size = selected->rank * sizeof(int64_t);
    mpsx_window bounds = {
        .starts = mpsx_keep(lowering->ir, selected->starts, size),
        .steps = mpsx_keep(lowering->ir, selected->steps, size),
        .lengths = mpsx_keep(lowering->ir, selected->lengths, size),
    };
    mpsx_window *window = mpsx_keep(lowering->ir, &bounds, sizeof bounds);
    if (window != NULL) {
        mpsx_add_operand(lowering->ir, command, &window->whole, whole, access);
    }
    return window;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const parameters *self = mpsx_parameters(call->kernel);
    const mpsx_view *x = mpsx_source(call, 0);
    if (self->count > x->rank) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%" PRId32 " slices are too many for shape %s",
                         self->count, mpsx_view_shape_text(x).text);
    }
    selection selected;
    select_elements(call->kernel, x->rank, x->shape, &selected);
    result->dtype = x->dtype;
    mpsx_append_axes(result, x->rank, selected.lengths);
    return MPSX_OK;
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout whole = mpsx_layout_of(call->sources[0]), part = whole;
    selection selected;
    select_elements(call->kernel, whole.rank, whole.shape, &selected);
    if (!try_cut(&part, &selected)) {
        mpsx_stage_source(lowering, &whole, mpsx_unpacked_dtype(whole.dtype));
        part = whole;
        try_cut(&part, &selected);
    }
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SLICE);
    mpsx_add_copy(lowering->ir, command, &command->slice.copy, part, *out);
    mpsx_add_result(lowering, command, &command->slice.out, out);
    command->slice.window = add_window(lowering, command, &whole, MPSX_READ, &selected);
}

static const mpsx_kernel_type type = {"StridedSlice", 1, 1, describe, .lower = lower};

mpsx_status mpsx_kernel_strided_slice(const mpsx_slice *slices, int32_t count,
                                      mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&type, mpsx_check_rank(count));
    parameters self = {.count = count};
    for (int32_t axis = 0; axis < count; axis++) {
        MPSX_REQUIRE(slices);
        if (slices[axis].step == 0) {
            return mpsx_fail(MPSX_ERROR_VALUE, "%s: the stride of axis %" PRId32 " is zero",
                             type.name, axis);
        }
        self.slices[axis] = slices[axis];
        if (slices[axis].step == MPSX_SLICE_DEFAULT) {
            self.slices[axis].step = 1;
        }
    }
    return mpsx_kernel_create(&type, &self, sizeof self, kernel);
}

static void lower_gradient(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_layout gradient = mpsx_layout_of(call->gradient), part = *out;
    selection selected;
    select_elements(call->forward, out->rank, out->shape, &selected);
    try_cut(&part, &selected);
    if (call->accumulate) {
        mpsx_emit_elementwise(lowering, MPSX_ADD, &part, &gradient, &part);
        return;
    }
    mpsx_layout zeros = mpsx_zeros(lowering->ir, out->dtype, out->rank, out->shape);
    mpsx_command *command = mpsx_emit(lowering->ir, MPSX_OP_SLICE_GRADIENT);
    mpsx_add_copy(lowering->ir, command, &command->slice_gradient.clear, zeros, *out);
    mpsx_add_copy(lowering->ir, command, &command->slice_gradient.place, gradient, part);
    mpsx_add_source(lowering, command, &command->slice_gradient.gradient, &gradient);
    command->slice_gradient.window = add_window(lowering, command, out, MPSX_WRITE, &selected);
}

const mpsx_kernel_type mpsx_slice_gradient_type = {
    "StridedSliceGradient",
    .lower = lower_gradient,
    .forward = &type,
};
