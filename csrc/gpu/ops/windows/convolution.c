/* Chooses a portable kernel for a convolution. */
#include "gpu/ops/ops.h"
#include "gpu/ops/windows/direct.h"
#include "gpu/ops/windows/tiles.h"

#define FEWEST_SLICE_STEPS 8

static mpsx_status launch_tiles(mpsx_gpu_planner *planner, uint32_t kernel,
                                const ConvolutionArguments *arguments,
                                const mpsx_gpu_buffer buffers[MPSX_GPU_TILE_BUFFERS]) {
    return mpsx_gpu_launch(planner, kernel, arguments->groups, arguments, sizeof *arguments,
                           buffers, MPSX_GPU_TILE_BUFFERS);
}

/* Takes the largest tiles that still fill the GPU. */
static mpsx_gpu_tiling choose_tiling(const mpsx_gpu_planner *planner,
                                     mpsx_gpu_window_product product) {
    static const struct {
        int64_t pixels, outputs, fewest_per_multiprocessor;
        mpsx_gpu_kernel_id float16;
    } choices[] = {
        {128, 128, 2, KERNEL_CONVOLUTION_128_128_F16},
        {128, 64, 1, KERNEL_CONVOLUTION_128_64_F16},
        {64, 64, 0, KERNEL_CONVOLUTION_64_64_F16},
    };
    bool may_be_large = planner->target->has_tensor_cores && product.dtype != MPSX_FLOAT32;
    for (size_t i = may_be_large ? 0 : MPSX_COUNT_OF(choices) - 1;; i++) {
        int64_t tiles = mpsx_gpu_count_tiles(product, choices[i].pixels, choices[i].outputs);
        bool is_filled = mpsx_round_up(product.outputs, choices[i].outputs) - product.outputs < 64;
        if (is_filled &&
            tiles >= choices[i].fewest_per_multiprocessor * planner->target->multiprocessors) {
            int64_t steps = mpsx_divide_up(product.depth, PORTABLE_STEP_PIECES);
            return (mpsx_gpu_tiling){
                choices[i].pixels,
                choices[i].outputs,
                PORTABLE_STEP_PIECES,
                mpsx_gpu_slices(planner, 2 * tiles, steps, FEWEST_SLICE_STEPS),
                .kernel = product.dtype == MPSX_FLOAT32
                              ? KERNEL_CONVOLUTION_F32
                              : choices[i].float16 + (product.dtype == MPSX_BFLOAT16),
                .launch = launch_tiles,
            };
        }
    }
}

mpsx_status mpsx_gpu_plan_convolution(mpsx_gpu_planner *planner,
                                      const mpsx_convolution_command *convolution) {
    if (!mpsx_gpu_suits_tiles(planner->target, convolution)) {
        return mpsx_gpu_plan_direct_convolution(planner, convolution);
    }
    mpsx_gpu_tiling tiling = choose_tiling(planner, mpsx_gpu_window_product_of(convolution));
    return mpsx_gpu_plan_tiled_convolution(planner, convolution, &tiling);
}
