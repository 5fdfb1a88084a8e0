/* Steps that encode an MPSNDArray kernel, forward or backward. */
#include "metal/apple/apple.h"

typedef struct {
    mpsx_metal_step step;
    mpsx_metal_key key;
    MPSNDArrayMultiaryKernel *kernel;
    NSArray<MPSNDArray *> *sources;
    MPSNDArray *out;

    /* For a gradient. */
    MPSNDArrayMultiaryGradientKernel *gradient_kernel;
    MPSState *state;
    MPSNDArray *gradient, *result;
} call_step;

MPSX_MACOS_15_BEGIN

static void clear(mpsx_metal_step *base) {
    call_step *step = (call_step *)base;
    step->kernel = nil;
    step->sources = nil;
    step->out = nil;
    step->gradient_kernel = nil;
    step->state = nil;
    step->gradient = nil;
    step->result = nil;
}

static void encode_forward(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const call_step *step = (const call_step *)base;
    encoding->pipeline = NULL;
    [step->kernel encodeToCommandEncoder:encoding->encoder
                           commandBuffer:encoding->buffer
                            sourceArrays:step->sources
                        destinationArray:step->out];
}

/* The gradient kernel needs a state, which only encoding the forward kernel can fill. The forward
 * result is not used. */
static void encode_gradient(const mpsx_metal_step *base, mpsx_metal_encoding *encoding) {
    const call_step *step = (const call_step *)base;
    [step->kernel encodeToCommandBuffer:encoding->buffer
                           sourceArrays:step->sources
                            resultState:step->state
                       destinationArray:step->out];
    [step->gradient_kernel encodeToCommandBuffer:encoding->buffer
                                    sourceArrays:step->sources
                                  sourceGradient:step->gradient
                                   gradientState:step->state
                                destinationArray:step->result];
}

static mpsx_status add_step(mpsx_metal_plan *plan, const mpsx_metal_step_kind *kind,
                            const mpsx_metal_call *call, NSArray<MPSNDArray *> *sources,
                            MPSNDArray *out, call_step **result) {
    id kernel;
    MPSX_TRY(mpsx_metal_kernel(plan, &call->recipe, &kernel));
    call_step *step = mpsx_metal_add_step(plan, kind, sizeof *step);
    if (step == NULL) {
        return mpsx_fail_host_memory();
    }
    step->key = call->key;
    step->step.name = step->key.text;
    step->kernel = kernel;
    step->sources = sources;
    step->out = out;
    *result = step;
    return MPSX_OK;
}

mpsx_status mpsx_metal_add_forward_step(mpsx_metal_plan *plan, const mpsx_metal_call *call,
                                        NSArray<MPSNDArray *> *sources, MPSNDArray *out) {
    static const mpsx_metal_step_kind kind = {.encode = encode_forward, .clear = clear};
    call_step *step;
    return add_step(plan, &kind, call, sources, out, &step);
}

static mpsx_status prepare_sources(mpsx_metal_plan *plan, const mpsx_metal_call *call,
                                   NSArray<MPSNDArray *> *__strong *sources) {
    MPSNDArray *arrays[MPSX_METAL_MAX_SOURCES];
    for (int32_t i = 0; i < call->source_count; i++) {
        mpsx_metal_operand source = call->sources[i];
        if (source.staged) {
            MPSX_TRY(mpsx_metal_stage(plan, &call->sources[i], &source));
        }
        MPSX_TRY(mpsx_metal_array(&source, &arrays[i]));
    }
    *sources = [NSArray arrayWithObjects:arrays count:(NSUInteger)call->source_count];
    return MPSX_OK;
}

mpsx_status mpsx_metal_plan_call(mpsx_metal_plan *plan, const mpsx_metal_call *call) {
    NSArray<MPSNDArray *> *sources;
    MPSX_TRY(prepare_sources(plan, call, &sources));
    bool stages_result = call->out.staged || call->addend != NULL;
    mpsx_metal_operand result = call->out;
    if (stages_result) {
        MPSX_TRY(mpsx_metal_scratch_for(plan, &call->out, &result));
    }
    MPSNDArray *out;
    MPSX_TRY(mpsx_metal_array(&result, &out));
    MPSX_TRY(mpsx_metal_add_forward_step(plan, call, sources, out));
    return stages_result ? mpsx_metal_plan_move(plan, &result, call->addend, &call->out) : MPSX_OK;
}

mpsx_status mpsx_metal_plan_gradient(mpsx_metal_plan *plan, const mpsx_metal_call *forward,
                                     mpsx_metal_class kind, const mpsx_metal_operand *gradient,
                                     const mpsx_metal_operand *result) {
    static const mpsx_metal_step_kind step_kind = {
        .encode = encode_gradient, .clear = clear, .needs_own_encoder = true};

    /* Nothing promises that a gradient kernel writes the elements that get no gradient. */
    mpsx_metal_operand zeros = *result;
    zeros.memory = &plan->device->zeros;
    memset(zeros.strides, 0, sizeof zeros.strides);
    MPSX_TRY(mpsx_metal_plan_move(plan, &zeros, NULL, result));

    NSArray<MPSNDArray *> *sources;
    MPSNDArray *out;
    id gradient_kernel;
    call_step *step;
    MPSX_TRY(prepare_sources(plan, forward, &sources));
    MPSX_TRY(mpsx_metal_array(&forward->out, &out));
    MPSX_TRY(mpsx_metal_kernel(plan, &(mpsx_metal_recipe){.kind = kind}, &gradient_kernel));
    MPSX_TRY(add_step(plan, &step_kind, forward, sources, out, &step));
    step->gradient_kernel = gradient_kernel;
    MPSX_TRY(mpsx_metal_array(gradient, &step->gradient));
    MPSX_TRY(mpsx_metal_array(result, &step->result));
    step->state = [step->kernel resultStateForSourceArrays:sources
                                              sourceStates:nil
                                          destinationArray:out];
    MPSX_METAL_DECLINE_UNLESS(step->state != nil);
    return MPSX_OK;
}

MPSX_MACOS_15_END
