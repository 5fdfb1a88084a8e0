/* Gradient states, which hold the kernel and the source shapes of a forward pass, and the encodes
 * that fill and read them. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/lock.h"
#include "core/ops/common/call.h"
#include "core/runtime/command_buffer.h"

struct mpsx_state {
    const mpsx_kernel_type *type;
    uint64_t temporary_on; /* a recording's id, or 0 */

    /* Under the core's lock, since an encode on any thread may refill them. */
    mpsx_kernel *kernel;
    int32_t source_count;
    mpsx_descriptor sources[];
};

/* Returns the kernel that the state held before, for the caller to release. */
static mpsx_kernel *fill(mpsx_state *state, const mpsx_call *call) {
    mpsx_kernel_retain(call->kernel);
    mpsx_lock();
    mpsx_kernel *replaced = state->kernel;
    state->kernel = call->kernel;
    state->source_count = call->source_count;
    for (int32_t i = 0; i < call->source_count; i++) {
        state->sources[i].rank = 0;
        mpsx_describe_like(mpsx_source(call, i), &state->sources[i]);
    }
    mpsx_unlock();
    return replaced;
}

mpsx_status mpsx_state_create(mpsx_kernel *kernel, mpsx_array *const *sources, int32_t source_count,
                              mpsx_command_buffer *temporary_on, mpsx_state **result) {
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(result);
    mpsx_call call = {kernel, sources, .source_count = source_count};
    mpsx_descriptor unused;
    MPSX_TRY(mpsx_describe_call(&call, mpsx_command_buffer_device(temporary_on), &unused));
    mpsx_state *state =
        calloc(1, sizeof *state + kernel->type->max_sources * sizeof(mpsx_descriptor));
    if (state == NULL) {
        return mpsx_fail_host_memory();
    }
    state->type = kernel->type;
    state->temporary_on = temporary_on != NULL ? temporary_on->id : 0;
    fill(state, &call);
    *result = state;
    return MPSX_OK;
}

void mpsx_state_release(mpsx_state *state) {
    if (state != NULL) {
        mpsx_kernel_release(state->kernel);
        free(state);
    }
}

/* `recording` is the id of the command buffer's recording, or 0 outside a command buffer. */
static mpsx_status check_use(const mpsx_state *state, const mpsx_kernel_type *type,
                             uint64_t recording) {
    if (state->type != type) {
        return mpsx_fail(MPSX_ERROR_TYPE, "needs a state made by %s, not by %s", type->name,
                         state->type->name);
    }
    if (state->temporary_on != 0 && recording != 0 && state->temporary_on != recording) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "a temporary state serves only the command buffer that made it");
    }
    return MPSX_OK;
}

static mpsx_status check_same_sources(const mpsx_state *state, const mpsx_call *call) {
    if (call->source_count != state->source_count) {
        return mpsx_fail(MPSX_ERROR_TYPE,
                         "takes the forward pass's %" PRId32 " sources, but was given %" PRId32,
                         state->source_count, call->source_count);
    }
    MPSX_REQUIRE(call->sources);
    for (int32_t i = 0; i < call->source_count; i++) {
        MPSX_REQUIRE(call->sources[i]);
        const mpsx_view *source = mpsx_source(call, i);
        const mpsx_descriptor *recorded = &state->sources[i];
        if (!mpsx_same_shape(source->rank, source->shape, recorded->rank, recorded->shape)) {
            return mpsx_fail(
                MPSX_ERROR_VALUE, "source %" PRId32 " has shape %s, but the state was made for %s",
                i, mpsx_view_shape_text(source).text, mpsx_result_shape_text(recorded).text);
        }
    }
    return MPSX_OK;
}

/* Checks a gradient call against the state, and sets its `forward`, which the caller releases. */
static mpsx_status apply_state(const mpsx_state *state, mpsx_call *call, uint64_t recording) {
    const mpsx_kernel_type *forward = call->kernel->type->forward;
    if (forward == NULL) {
        return mpsx_fail(MPSX_ERROR_TYPE, "is not a gradient kernel");
    }
    MPSX_TRY(check_use(state, forward, recording));
    mpsx_lock();
    mpsx_status status = check_same_sources(state, call);
    if (status == MPSX_OK) {
        call->forward = state->kernel;
        mpsx_kernel_retain(call->forward);
    }
    mpsx_unlock();
    return status;
}

mpsx_status mpsx_kernel_describe_result(const mpsx_kernel *kernel, mpsx_array *const *sources,
                                        int32_t source_count, mpsx_state *state,
                                        mpsx_descriptor *result) {
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(result);
    mpsx_call call = {(mpsx_kernel *)kernel, sources, .source_count = source_count};
    if (kernel->type->forward != NULL && state != NULL) {
        MPSX_TRY_FOR_KERNEL(kernel, apply_state(state, &call, 0));
    }
    mpsx_descriptor described = {.rank = 0};
    mpsx_status status = mpsx_describe_call(&call, NULL, &described);
    mpsx_kernel_release(call.forward);
    if (status == MPSX_OK) {
        *result = described;
    }
    return status;
}

mpsx_status mpsx_encode_with_state(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                                   mpsx_array *const *sources, int32_t source_count,
                                   mpsx_array *out, mpsx_state *state) {
    MPSX_REQUIRE(buffer);
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(state);
    mpsx_call call = {kernel, sources, .source_count = source_count};
    MPSX_TRY_FOR_KERNEL(kernel, check_use(state, kernel->type, buffer->id));
    MPSX_TRY(mpsx_encode(buffer, kernel, sources, source_count, out));
    mpsx_kernel_release(fill(state, &call));
    return MPSX_OK;
}

mpsx_status mpsx_encode_gradient(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                                 mpsx_array *const *sources, int32_t source_count,
                                 mpsx_array *gradient, mpsx_state *state, mpsx_array *out,
                                 bool accumulate) {
    MPSX_REQUIRE(buffer);
    MPSX_REQUIRE(kernel);
    MPSX_REQUIRE(gradient);
    MPSX_REQUIRE(state);
    MPSX_REQUIRE(out);
    mpsx_call call = {kernel, sources, source_count, accumulate, out, gradient, NULL};
    MPSX_TRY_FOR_KERNEL(kernel, apply_state(state, &call, buffer->id));
    mpsx_status status = mpsx_encode_call(buffer, &call);
    mpsx_kernel_release(call.forward);
    return status;
}
