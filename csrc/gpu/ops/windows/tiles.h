/* A convolution as a product of tiles, whose operands are made of pieces. */
#pragma once

#include "gpu/ops/windows/windows.h"

/* Whether its groups have channels enough for tiles, and 32 bits can count all that it has. */
bool mpsx_gpu_suits_tiles(const mpsx_gpu_target *target,
                          const mpsx_convolution_command *convolution);

/* The size of its product, for each group. The depth is in pieces. */
typedef struct {
    mpsx_dtype dtype;
    int64_t groups, pixels, outputs, depth;
} mpsx_gpu_window_product;

mpsx_gpu_window_product mpsx_gpu_window_product_of(const mpsx_convolution_command *convolution);

/* Whether each window is one pixel, and each plane is made of pieces of neighbouring pixels. */
bool mpsx_gpu_has_plain_planes(const mpsx_convolution_command *convolution);

/* A kernel for tiles, and how it cuts up the product. */
#define MPSX_GPU_TILE_BUFFERS 5
typedef struct {
    int64_t pixels, outputs, step_pieces, most_slices;
    bool reads_planes;
    uint32_t kernel; /* for `launch` */
    mpsx_status (*launch)(mpsx_gpu_planner *planner, uint32_t kernel,
                          const ConvolutionArguments *arguments,
                          const mpsx_gpu_buffer buffers[MPSX_GPU_TILE_BUFFERS]);
} mpsx_gpu_tiling;

static inline int64_t mpsx_gpu_count_tiles(mpsx_gpu_window_product product, int64_t pixels,
                                           int64_t outputs) {
    return product.groups * mpsx_divide_up(product.pixels, pixels) *
           mpsx_divide_up(product.outputs, outputs);
}

mpsx_status mpsx_gpu_plan_tiled_convolution(mpsx_gpu_planner *planner,
                                            const mpsx_convolution_command *convolution,
                                            const mpsx_gpu_tiling *tiling);
