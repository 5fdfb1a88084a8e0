/* Which variant of kernels/quantized/matmul.cu runs a product. The command's m, n and k are that
 * kernel's tokens, rows and depth. */
#pragma once

#include "cuda/base/function.h"

extern const mpsx_cuda_kernel mpsx_cuda_quantized_matmul_kernel;

/* `bits` names the variant to the function cache. A chunk is 32 codes, and a dtype of 0 absent. */
typedef union {
    struct {
        uint32_t tiling : 5, stages : 4;
        uint32_t has_bytes : 1, has_table : 1, copy_words : 3;
        uint32_t half : 2, terms : 2, is_prepared : 1;
        uint32_t span_chunks : 3, has_offset : 1;
        uint32_t scale_dtype : 2, minimum_dtype : 2, zero_point_nibbles : 2;
        uint32_t unused : 3;
    };
    uint32_t bits;
} mpsx_cuda_variant;

/* Whether they are of a half type, in contiguous rows aligned to 16 bytes. */
bool mpsx_cuda_has_plain_activations(const mpsx_matmul_command *command);

/* Whether the codes run along n, and are first copied so that they run along k. */
bool mpsx_cuda_transposes_codes(const mpsx_matmul_command *command);

/* False where none fits. */
bool mpsx_cuda_choose_variant(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                              mpsx_cuda_variant *choice);

/* How a variant divides a product among blocks. */
typedef struct {
    uint32_t blocks, threads, shared_bytes;
    int tokens, stage_depth;
    bool warp_groups, rescales;
} mpsx_cuda_blocking;

mpsx_cuda_blocking mpsx_cuda_describe_blocking(const mpsx_cuda_device *device,
                                               mpsx_cuda_variant choice,
                                               const mpsx_matmul_command *command);
