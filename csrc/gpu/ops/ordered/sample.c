/* Plans sampling: a threadgroup for each row. */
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
        .out_stride = sample->out.strides[0],
        .row_stride = logits->strides[0],
        .column_stride = logits->strides[1],
    };
    mpsx_gpu_buffer buffers[2 + SAMPLE_SETTINGS] = {mpsx_gpu_bind(&sample->out),
                                                    mpsx_gpu_bind(logits)};
    for (int32_t i = 0; i < SAMPLE_SETTINGS; i++) {
        arguments.settings[i] = mpsx_gpu_operand(settings[i]);
        arguments.setting_strides[i] = settings[i]->strides[0];
        buffers[2 + i] = mpsx_gpu_bind(settings[i]);
    }
    return mpsx_gpu_launch(planner, KERNEL_SAMPLE, arguments.rows, &arguments, sizeof arguments,
                           buffers, MPSX_COUNT_OF(buffers));
}
