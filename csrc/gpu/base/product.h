/* What the planners of dense and quantized products share: the arguments, and the division of the
 * result into tiles. */
#pragma once

#include "gpu/base/matrices.h"

/* Up to this many rows, reading the weights again for every few beats a mostly empty tile. */
#define MPSX_GPU_MAX_FEW_ROWS 16

/* In the order of the kernels' parameters. */
enum {
    OUT_BUFFER,
    C_BUFFER,
    A_BUFFER,
    B_BUFFER,
    B_EXTRAS,
    A_EXTRAS = B_EXTRAS + 4,
    BUFFER_COUNT = A_EXTRAS + 4
};

typedef struct {
    union {
        Product product;
        PackedProduct packed;
        QuantizedProduct quantized;
    };
    size_t argument_bytes, buffer_count;
    int64_t batches;
    mpsx_gpu_buffer buffers[BUFFER_COUNT];
} mpsx_gpu_product;

/* Fills in `product`, `batches` and the buffers. The window is that of `a` and `out`. */
void mpsx_gpu_describe_product(mpsx_gpu_product *launch, const mpsx_matmul_command *matmul,
                               const mpsx_gpu_window *window);

/* Slices k where there would be too few threadgroups. `least_slice` is the shortest slice that pays
 * for adding up the slices. */
mpsx_status mpsx_gpu_launch_tiles(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  mpsx_gpu_kernel_id kernel, int64_t tile_rows,
                                  int64_t tile_columns, int64_t least_slice);

/* For the kernels of kernels/products/tiled.h. */
mpsx_status mpsx_gpu_launch_tiled(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                  mpsx_gpu_kernel_id kernel);
/* For those of kernels/products/dot.h. Each thread takes `chunk` of k at a time. */
mpsx_status mpsx_gpu_launch_dots(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 mpsx_gpu_kernel_id kernel, int64_t chunk);
/* For those of kernels/products/axpy.h. Each lane takes `run` columns. */
mpsx_status mpsx_gpu_launch_axpy(mpsx_gpu_planner *planner, mpsx_gpu_product *launch,
                                 mpsx_gpu_kernel_id kernel, int64_t run);

/* What USUAL means in kernels/common/packed.h. */
bool mpsx_gpu_is_usual(const Packed *packed);
