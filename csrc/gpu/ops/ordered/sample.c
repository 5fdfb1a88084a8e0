/* Plans sampling: a SIMD group for each part of a row, and then a threadgroup for each row. */
#include "gpu/ops/ops.h"

mpsx_status mpsx_gpu_plan_sample(mpsx_gpu_planner *planner, const mpsx_sample_command *sample) {
    const mpsx_view *logits = &sample->logits;
    const mpsx_view *settings[SAMPLE_SETTINGS] = {&sample->seeds,       &sample->positions,
                                                  &sample->temperature, &sample->top_k,
                                                  &sample->top_p,       &sample->min_p};
    SampleArguments arguments = {
        .out = mpsx_gpu_operand(&sample->out),
        .logits = mpsx_gpu_operand(logits),
        .rows = logits->shape[0],
        .length = logits->shape[1],
        .parts = mpsx_gpu_divisor(mpsx_divide_up(logits->shape[1], SAMPLE_PART)),
        .out_stride = sample->out.strides[0],
        .row_stride = logits->strides[0],
        .column_stride = logits->strides[1],
    };
    int64_t part_count = arguments.rows * arguments.parts.value;
    mpsx_gpu_buffer parts = mpsx_gpu_reserve(planner, part_count * (int64_t)sizeof(SamplePart));
    mpsx_gpu_buffer buffers[3 + SAMPLE_SETTINGS] = {parts, mpsx_gpu_bind(logits)};
    for (int32_t i = 0; i < SAMPLE_SETTINGS; i++) {
        arguments.settings[i] = mpsx_gpu_operand(settings[i]);
        arguments.setting_strides[i] = settings[i]->strides[0];
        buffers[2 + i] = mpsx_gpu_bind(settings[i]);
    }
    MPSX_TRY(mpsx_gpu_launch(planner, KERNEL_SAMPLE_PARTS,
                             mpsx_gpu_groups_for(part_count * SIMD_LANES), &arguments,
                             sizeof arguments, buffers, 2 + SAMPLE_SETTINGS));
    buffers[0] = mpsx_gpu_bind(&sample->out);
    buffers[2 + SAMPLE_SETTINGS] = parts;
    return mpsx_gpu_launch(planner, KERNEL_SAMPLE, arguments.rows, &arguments, sizeof arguments,
                           buffers, MPSX_COUNT_OF(buffers));
}
