/* Identity, and its reshape. */
#include "core/array/overlap.h"
#include "core/ops/common/call.h"
#include "core/ops/common/staging.h"

static mpsx_dtype result_dtype(const mpsx_call *call) {
    return call->out != NULL ? call->out->view.dtype : mpsx_source(call, 0)->dtype;
}

static mpsx_status describe_copy(const mpsx_call *call, mpsx_descriptor *result) {
    mpsx_describe_like(mpsx_source(call, 0), result);
    result->dtype = result_dtype(call);
    return MPSX_OK;
}

static mpsx_status describe_reshape(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_descriptor *wanted = mpsx_parameters(call->kernel);
    const mpsx_view *source = mpsx_source(call, 0);
    result->dtype = result_dtype(call);
    return mpsx_resolve_reshape(source->rank, source->shape, wanted->rank, wanted->shape, result);
}

static void lower(mpsx_lowering *lowering, const mpsx_call *call, mpsx_layout *out) {
    mpsx_view destination = mpsx_layout_view(out);
    if (mpsx_views_coincide(mpsx_source(call, 0), &destination)) {
        return;
    }
    mpsx_layout source = mpsx_layout_of(call->sources[0]);
    if (!mpsx_same_shape(source.rank, source.shape, out->rank, out->shape) &&
        !mpsx_try_reshape(&source, out->rank, out->shape)) {
        mpsx_reshape_out(lowering, out, source.rank, source.shape);
    }
    mpsx_emit_copy(lowering, &source, out);
}

static const mpsx_kernel_type copy_type = {
    "Identity", 1, 1, describe_copy, lower, .in_place_sources = 1,
};
static const mpsx_kernel_type reshape_type = {
    "Identity", 1, 1, describe_reshape, lower, .in_place_sources = 1,
};

mpsx_status mpsx_kernel_identity(mpsx_kernel **kernel) {
    return mpsx_kernel_create(&copy_type, NULL, 0, kernel);
}

mpsx_status mpsx_kernel_reshape(int32_t rank, const int64_t *shape, mpsx_kernel **kernel) {
    MPSX_TRY_FOR(&reshape_type, mpsx_check_rank(rank));
    MPSX_REQUIRE_ITEMS(shape, rank);
    mpsx_descriptor wanted = {.rank = 0};
    mpsx_append_axes(&wanted, rank, shape);
    return mpsx_kernel_create(&reshape_type, &wanted, sizeof wanted, kernel);
}
