#include "cuda/ops/copies.h"

#include "core/array/overlap.h"
#include "cuda/base/dispatch.h"
#include "cuda/kernels/copies_arguments.h"
#include "gpu/base/layout.h"

const mpsx_gpu_kernel mpsx_cuda_copies_kernel = {"cuda_copies", "copies", "cuda/kernels/copies.cu",
                                                 ""};

static bool describe(const mpsx_command *command, CopiedRows *copied) {
    const mpsx_view *source = &command->copy.source, *out = &command->copy.out;
    if (command->op != MPSX_OP_COPY || source->dtype != out->dtype || mpsx_is_4bit(out->dtype)) {
        return false;
    }
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(out->rank, out->shape, strides, 0);
    mpsx_gpu_axis rows = axes.rank > 1 ? axes.at[1] : (mpsx_gpu_axis){.length = 1};
    mpsx_gpu_axis columns = mpsx_gpu_take_axis(&axes, 0);
    int64_t unit = COPY_UNIT_BYTES / mpsx_item_size(out->dtype);
    int64_t count = rows.length * columns.length / unit;
    char *from = mpsx_view_address(source), *to = mpsx_view_address(out);
    if (axes.rank > 1 || columns.strides[0] != 1 || columns.strides[1] != 1 ||
        (columns.length | rows.strides[0] | rows.strides[1]) % unit != 0 ||
        ((uintptr_t)from | (uintptr_t)to) % COPY_UNIT_BYTES != 0 || count > INT32_MAX) {
        return false;
    }
    *copied = (CopiedRows){
        .source = from,
        .out = to,
        .source_pitch = rows.strides[1] / unit,
        .out_pitch = rows.strides[0] / unit,
        .columns = mpsx_gpu_divisor(columns.length / unit),
        .count = (uint32_t)count,
    };
    return true;
}

static bool is_independent(mpsx_command *const *commands, int index) {
    const mpsx_copy_command *copy = &commands[index]->copy;
    for (int i = 0; i < index; i++) {
        const mpsx_copy_command *earlier = &commands[i]->copy;
        if (mpsx_views_overlap(&copy->out, &earlier->out) ||
            mpsx_views_overlap(&copy->out, &earlier->source) ||
            mpsx_views_overlap(&copy->source, &earlier->out)) {
            return false;
        }
    }
    return true;
}

mpsx_status mpsx_cuda_add_copies(mpsx_cuda_steps *steps, mpsx_command *const *commands,
                                 int64_t available, int64_t *added) {
    Copies copies = {0};
    mpsx_cuda_step step = {.grid = {0, 1, 1}, .block = {COPY_THREADS, 1, 1}};
    int count = 0;
    while (count < mpsx_min(available, MOST_COPIES) &&
           describe(commands[count], &copies.items[count]) && is_independent(commands, count)) {
        CopiedRows *copied = &copies.items[count++];
        copied->first_block = step.grid[0];
        step.grid[0] += mpsx_divide_up(copied->count, COPY_THREADS * COPY_UNITS_PER_THREAD);
    }
    *added = mpsx_max(count, 1);
    if (count < 2) {
        return mpsx_cuda_add_portable(steps, commands[0]);
    }
    mpsx_cuda_parameter parameters[] = {{&copies, sizeof copies}, {&count, sizeof count}};
    mpsx_cuda_recipe kernel = {.portable = &mpsx_cuda_copies_kernel};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, MPSX_COUNT_OF(parameters));
}
