#include "core/ops/common/call.h"

#include <inttypes.h>

mpsx_text mpsx_view_shape_text(const mpsx_view *view) {
    return mpsx_shape_text(view->rank, view->shape);
}

mpsx_text mpsx_result_shape_text(const mpsx_descriptor *result) {
    return mpsx_shape_text(result->rank, result->shape);
}

mpsx_status mpsx_check_min_rank(const mpsx_view *view, const char *name, int32_t rank) {
    if (view->rank < rank) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "%s has shape %s, but needs a rank of %" PRId32 " or more", name,
                         mpsx_view_shape_text(view).text, rank);
    }
    return MPSX_OK;
}

static mpsx_status fail_shape(const mpsx_view *view, const char *name, const char *demand,
                              int32_t rank, const int64_t *shape) {
    return mpsx_fail(MPSX_ERROR_VALUE, "%s has shape %s, but must %s %s", name,
                     mpsx_view_shape_text(view).text, demand, mpsx_shape_text(rank, shape).text);
}

mpsx_status mpsx_check_exact_shape(const mpsx_view *view, const char *name, int32_t rank,
                                   const int64_t *shape) {
    bool fits = mpsx_same_shape(view->rank, view->shape, rank, shape);
    return fits ? MPSX_OK : fail_shape(view, name, "have shape", rank, shape);
}

mpsx_status mpsx_check_broadcasts(const mpsx_view *view, const char *name, int32_t rank,
                                  const int64_t *shape) {
    bool fits = mpsx_broadcasts_to(view->rank, view->shape, rank, shape);
    return fits ? MPSX_OK : fail_shape(view, name, "broadcast to", rank, shape);
}

mpsx_status mpsx_check_multiplications(double count) {
    if (count > 0x1p56) {
        return mpsx_fail(MPSX_ERROR_VALUE, "%.3g multiplications are over the limit of 2^56",
                         count);
    }
    return MPSX_OK;
}

mpsx_status mpsx_fail_source_count(int32_t least, int32_t most, int32_t count) {
    if (least == most) {
        return mpsx_fail(MPSX_ERROR_TYPE, "takes %" PRId32 " source%s, not %" PRId32, least,
                         least == 1 ? "" : "s", count);
    }
    return mpsx_fail(MPSX_ERROR_TYPE, "takes %" PRId32 " to %" PRId32 " sources, not %" PRId32,
                     least, most, count);
}

static mpsx_status fail_device(const char *name, const mpsx_device *found,
                               const mpsx_device *device) {
    return mpsx_fail(MPSX_ERROR_VALUE, "%s is on device %s, but the work is on %s", name, found->id,
                     device->id);
}

static inline mpsx_status check_sources(const mpsx_call *call, const mpsx_device *device) {
    const mpsx_kernel *kernel = call->kernel;
    const mpsx_kernel_type *type = kernel->type->forward ? kernel->type->forward : kernel->type;
    if (call->source_count < type->min_sources || call->source_count > type->max_sources) {
        return mpsx_fail_source_count(type->min_sources, type->max_sources, call->source_count);
    }
    if (device == NULL) {
        device = kernel->device;
    } else if (kernel->device != NULL && kernel->device != device) {
        return fail_device("the kernel", kernel->device, device);
    }
    for (int32_t i = 0; i < call->source_count; i++) {
        if (call->sources == NULL || call->sources[i] == NULL) {
            return mpsx_fail(MPSX_ERROR_VALUE, "source %" PRId32 " is NULL", i);
        }
        if (device == NULL) {
            device = call->sources[i]->device;
        } else if (call->sources[i]->device != device) {
            return fail_device("a source", call->sources[i]->device, device);
        }
    }
    return MPSX_OK;
}

static mpsx_status describe_gradient(const mpsx_call *call, mpsx_descriptor *result) {
    if (call->forward == NULL) {
        return mpsx_fail(MPSX_ERROR_TYPE, "needs a gradient and the forward pass's state");
    }
    mpsx_call forward = {call->forward, call->sources, .source_count = call->source_count};
    mpsx_descriptor forward_result = {.rank = 0};
    MPSX_TRY(call->forward->type->describe(&forward, &forward_result));
    if (call->gradient != NULL) {
        const mpsx_view *gradient = &call->gradient->view;
        MPSX_TRY(mpsx_check_floats(gradient, "the gradient"));
        MPSX_TRY(mpsx_check_exact_shape(gradient, "the gradient", forward_result.rank,
                                        forward_result.shape));
    }
    const mpsx_view *source = mpsx_source(call, call->kernel->type->differentiated_source);
    MPSX_TRY(mpsx_check_floats(source, "a source with a gradient"));
    mpsx_describe_like(source, result);
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_kernel_type *type = call->kernel->type;
    result->rank = 0;
    return type->forward != NULL ? describe_gradient(call, result) : type->describe(call, result);
}

static mpsx_status check_and_describe(const mpsx_call *call, const mpsx_device *device,
                                      mpsx_descriptor *result) {
    MPSX_TRY(check_sources(call, device));
    MPSX_TRY(describe(call, result));
    return mpsx_check_shape(result->rank, result->shape);
}

mpsx_status mpsx_describe_call(const mpsx_call *call, const mpsx_device *device,
                               mpsx_descriptor *result) {
    MPSX_TRY_FOR_KERNEL(call->kernel, check_and_describe(call, device, result));
    return MPSX_OK;
}

static inline bool was_accepted(const mpsx_call *call) {
    const mpsx_accepted_forms *accepted = &call->kernel->accepted;
    for (int32_t entry = 0; entry < MPSX_REMEMBERED_CALLS; entry++) {
        mpsx_form out = atomic_load_explicit(&accepted->calls[entry].out, memory_order_acquire);
        bool matches = out != 0 && out == call->out->form &&
                       accepted->calls[entry].source_count == call->source_count;
        for (int32_t i = 0; matches && i < call->source_count; i++) {
            matches = accepted->calls[entry].sources[i] == call->sources[i]->form;
        }
        if (matches) {
            return true;
        }
    }
    return false;
}

/* A gradient's checks depend on its state too, so those are never remembered. */
static void remember(const mpsx_call *call) {
    mpsx_accepted_forms *accepted = &call->kernel->accepted;
    bool fits = accepted->claimed < MPSX_REMEMBERED_CALLS && call->forward == NULL &&
                call->source_count <= MPSX_REMEMBERED_SOURCES && call->out->form != 0;
    for (int32_t i = 0; fits && i < call->source_count; i++) {
        fits = call->sources[i]->form != 0;
    }
    int32_t entry = fits ? atomic_fetch_add(&accepted->claimed, 1) : MPSX_REMEMBERED_CALLS;
    if (entry >= MPSX_REMEMBERED_CALLS) {
        return;
    }
    accepted->calls[entry].source_count = call->source_count;
    for (int32_t i = 0; i < call->source_count; i++) {
        accepted->calls[entry].sources[i] = call->sources[i]->form;
    }
    atomic_store_explicit(&accepted->calls[entry].out, call->out->form, memory_order_release);
}

static mpsx_status check_forms(const mpsx_call *call) {
    const mpsx_view *out = &call->out->view;
    mpsx_descriptor result;
    MPSX_TRY(describe(call, &result));
    if (mpsx_is_float(result.dtype)) {
        MPSX_TRY(mpsx_check_floats(out, "out"));
    } else if (out->dtype != result.dtype) {
        return mpsx_fail(MPSX_ERROR_TYPE, "out must be %s, not %s", mpsx_dtype_name(result.dtype),
                         mpsx_dtype_name(out->dtype));
    }
    MPSX_TRY(mpsx_check_exact_shape(out, "out", result.rank, result.shape));
    remember(call);
    return MPSX_OK;
}

static inline mpsx_status check_call(const mpsx_call *call, const mpsx_device *device) {
    MPSX_TRY(check_sources(call, device));
    if (call->gradient != NULL && call->gradient->device != device) {
        return fail_device("the gradient", call->gradient->device, device);
    }
    if (call->out->device != device) {
        return fail_device("out", call->out->device, device);
    }
    if (!was_accepted(call)) {
        MPSX_TRY(check_forms(call));
    }
    if (call->out->why_unwritable != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "out %s", call->out->why_unwritable);
    }
    return MPSX_OK;
}

mpsx_status mpsx_check_call(const mpsx_call *call, const mpsx_device *device) {
    MPSX_TRY_FOR_KERNEL(call->kernel, check_call(call, device));
    return MPSX_OK;
}
