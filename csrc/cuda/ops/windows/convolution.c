/* Launches kernels/convolution.cu, on operands that the portable planner prepares. */
#include "cuda/ops/windows/convolution.h"

#include <limits.h>
#include <stdio.h>

#include "cuda/base/dispatch.h"
#include "gpu/ops/windows/tiles.h"

#define PIXELS 128
#define THREADS (2 * PIXELS)
#define STEP_PIECES 8
#define FEWEST_SLICE_STEPS 8

typedef union {
    struct {
        uint32_t dtype : 4, outputs : 8, stages : 4, reads_planes : 1;
        uint32_t blocks : 3; /* on one multiprocessor at once */
        uint32_t unused : 12;
    };
    uint32_t bits;
} variant;

static void describe(uint32_t bits, mpsx_cuda_source *source) {
    variant choice = {.bits = bits};
    snprintf(source->name, sizeof source->name, "cuda_convolution_wgmma_%s_%d",
             choice.dtype == MPSX_FLOAT16 ? "f16" : "bf16", choice.outputs);
    snprintf(source->defines, sizeof source->defines,
             "#define TILE_DTYPE %d\n#define PIXELS %d\n#define OUTPUTS %d\n"
             "#define STAGES %d\n#define BLOCKS %d\n#define READS_PLANES %d\n",
             choice.dtype, PIXELS, choice.outputs, choice.stages, choice.blocks,
             choice.reads_planes);
    source->entry_point = "convolution";
    source->file = "cuda/kernels/convolution.cu";
}

static bool example(int32_t index, int architecture, uint32_t *bits) {
    static const variant examples[] = {
        {{MPSX_FLOAT16, 128, .stages = 3, .blocks = 2}},
        {{MPSX_BFLOAT16, 64, .stages = 3, .reads_planes = true, .blocks = 3}},
        {{MPSX_BFLOAT16, 128, .stages = 6, .blocks = 1}},
    };
    *bits = examples[index % MPSX_COUNT_OF(examples)].bits;
    return architecture == MPSX_CUDA_HOPPER && index < (int32_t)MPSX_COUNT_OF(examples);
}

const mpsx_cuda_kernel mpsx_cuda_convolution_kernel = {describe, example};

bool mpsx_cuda_has_convolution_kernel(const mpsx_cuda_device *device,
                                      const mpsx_convolution_command *convolution) {
    mpsx_gpu_target target = mpsx_cuda_target(device, NULL);
    mpsx_gpu_window_product product = mpsx_gpu_window_product_of(convolution);
    return device->architecture == MPSX_CUDA_HOPPER && product.dtype != MPSX_FLOAT32 &&
           mpsx_gpu_suits_tiles(&target, convolution) &&
           mpsx_gpu_count_tiles(product, PIXELS, 64) <= INT_MAX;
}

/* The sums leave through the same memory. */
static uint32_t shared_bytes(variant choice) {
    int64_t stages = choice.stages * (PIXELS + choice.outputs) * STEP_PIECES * PIECE_BYTES;
    int64_t squares = PIXELS * choice.outputs / SQUARE * SQUARE_PITCH * (int64_t)sizeof(float);
    return (uint32_t)mpsx_max(stages, squares);
}

static mpsx_status launch(mpsx_gpu_planner *planner, uint32_t bits,
                          const ConvolutionArguments *arguments,
                          const mpsx_gpu_buffer buffers[MPSX_GPU_TILE_BUFFERS]) {
    if (!planner->emits) {
        return MPSX_OK;
    }
    char *addresses[MPSX_GPU_TILE_BUFFERS];
    mpsx_cuda_parameter parameters[1 + MPSX_GPU_TILE_BUFFERS] = {{arguments, sizeof *arguments}};
    for (int32_t index = 0; index < MPSX_GPU_TILE_BUFFERS; index++) {
        const mpsx_gpu_buffer *buffer = &buffers[index];
        addresses[index] = buffer->memory ? buffer->memory->address + buffer->offset : NULL;
        parameters[1 + index] = (mpsx_cuda_parameter){&addresses[index], sizeof addresses[index]};
    }
    variant choice = {.bits = bits};
    mpsx_cuda_step step = {
        .grid = {(uint32_t)arguments->groups, 1, 1},
        .block = {choice.blocks == 1 ? 2 * THREADS : THREADS, 1, 1},
        .shared_bytes = shared_bytes(choice),
    };
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_convolution_kernel, .variant = bits};
    return mpsx_cuda_add_launch(planner->target->context, kernel, &step, parameters,
                                MPSX_COUNT_OF(parameters));
}

static mpsx_status plan(mpsx_gpu_planner *planner, const mpsx_convolution_command *convolution) {
    mpsx_gpu_window_product product = mpsx_gpu_window_product_of(convolution);
    int64_t multiprocessors = planner->target->multiprocessors;
    int64_t steps = mpsx_divide_up(product.depth, STEP_PIECES);
    bool is_wide = mpsx_round_up(product.outputs, 128) - product.outputs < 64 &&
                   2 * mpsx_gpu_count_tiles(product, PIXELS, 128) > multiprocessors;
    variant choice = {.dtype = product.dtype, .outputs = is_wide ? 128 : 64};
    int64_t tiles = mpsx_gpu_count_tiles(product, PIXELS, choice.outputs);
    int64_t slices = mpsx_max(1, mpsx_min(multiprocessors / tiles, steps / FEWEST_SLICE_STEPS));
    /* A block that has its multiprocessor to itself must hide the wait for memory alone. */
    bool is_alone = tiles <= multiprocessors;
    choice.stages = is_alone ? 6 : 3;
    choice.blocks = is_alone ? 1 : is_wide ? 2 : 3;
    choice.reads_planes = mpsx_gpu_has_plain_planes(convolution);
    mpsx_gpu_tiling tiling = {PIXELS,      choice.outputs, STEP_PIECES, slices, choice.reads_planes,
                              choice.bits, launch};
    return mpsx_gpu_plan_tiled_convolution(planner, convolution, &tiling);
}

int64_t mpsx_cuda_convolution_workspace_bytes(const mpsx_cuda_device *device,
                                              const mpsx_convolution_command *convolution) {
    mpsx_gpu_target target = mpsx_cuda_target(device, NULL);
    mpsx_gpu_planner planner = {.target = &target};
    (void)plan(&planner, convolution);
    return planner.workspace_bytes;
}

mpsx_status mpsx_cuda_add_convolution(mpsx_cuda_steps *steps, const mpsx_command *command) {
    mpsx_gpu_target target = mpsx_cuda_target(steps->device, steps);
    mpsx_gpu_planner planner = {&target, steps->command, .emits = true,
                                .workspace = command->workspace};
    return plan(&planner, &command->convolution);
}
