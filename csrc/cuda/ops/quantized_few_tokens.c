#include "cuda/ops/quantized_few_tokens.h"

#include <math.h>
#include <stdio.h>

#define MOST_TOKENS 32
#define SLOTS 2
#define BARRIER_BYTES 128
#define PANEL_ROW_BYTES 128
#define PANEL_DEPTH (2 * PANEL_ROW_BYTES)
/* A multiprocessor has registers for this many warp groups. */
#define MOST_WARP_GROUPS 4
#define WARP_GROUP_ROWS 64

typedef union {
    struct {
        uint32_t token_tiles : 4, warp_groups : 3, panels : 2;
        uint32_t half : 2, span_chunks : 3, has_offset : 1;
        uint32_t scale_dtype : 2, minimum_dtype : 2, zero_point_nibbles : 2;
        uint32_t out_dtype : 2, addend_dtype : 2, unused : 7;
    };
    uint32_t bits;
} variant;

static void describe(uint32_t bits, mpsx_cuda_source *source) {
    variant choice = {.bits = bits};
    int tokens = 8 * choice.token_tiles, rows = WARP_GROUP_ROWS * choice.warp_groups;
    snprintf(source->defines, sizeof source->defines,
             "#define TOKENS %d\n#define ROWS %d\n#define LAP_DEPTH %d\n#define SLOTS %d\n"
             "#define RESIDENT_BLOCKS %d\n#define BARRIER_BYTES %d\n#define CODE_BITS 4\n"
             "#define HAS_TABLE 0\n#define HALF %d\n#define SPAN %d\n#define HAS_OFFSET %d\n"
             "#define SCALE_DTYPE %d\n#define MINIMUM_DTYPE %d\n#define ZERO_POINT_BITS %d\n"
             "#define OUT_DTYPE %d\n#define ADDEND_DTYPE %d\n",
             tokens, rows, PANEL_DEPTH * choice.panels, SLOTS,
             MOST_WARP_GROUPS / choice.warp_groups, BARRIER_BYTES, choice.half,
             32 * choice.span_chunks, choice.has_offset, choice.scale_dtype, choice.minimum_dtype,
             4 * choice.zero_point_nibbles, choice.out_dtype, choice.addend_dtype);
    snprintf(source->name, sizeof source->name, "cuda_q4_few_mma_%dx%d", tokens, rows);
    source->entry_point = "few_tokens";
    source->file = "cuda/kernels/quantized/few_tokens.cu";
}

static bool example(int32_t index, int architecture, uint32_t *bits) {
    variant choice = {
        .token_tiles = 1 + index % 4,
        .warp_groups = 2 + index % 3,
        .panels = index < 2 ? 2 : 1,
        .half = index % 2 ? MPSX_BFLOAT16 : MPSX_FLOAT16,
        .span_chunks = 4 >> index % 3,
        .has_offset = index != 2,
        .scale_dtype = 1 + index % 3,
        .minimum_dtype = index == 2 ? 0 : index % 4,
        .zero_point_nibbles = index % 2 ? 1 + index / 2 : 0,
        .out_dtype = 1 + index % 3,
        .addend_dtype = index % 4,
    };
    *bits = choice.bits;
    return architecture == MPSX_CUDA_HOPPER && index < 4;
}

const mpsx_cuda_kernel mpsx_cuda_few_tokens_kernel = {describe, example};

/* Tuned on an H100. The general kernel's smaller blocks win on smaller weights, and the more so
 * with short groups or very few tokens. */
static bool is_faster(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                      mpsx_cuda_variant format) {
    bool has_long_spans = format.span_chunks == 4;
    int64_t weights = command->n * command->k;
    if (command->m <= 8) {
        return has_long_spans && weights >= 96 << 20 &&
               command->n >= 3 * WARP_GROUP_ROWS * device->multiprocessors;
    }
    return command->m <= MOST_TOKENS && command->n >= 2048 &&
           weights >= (has_long_spans ? 16 : 96) << 20;
}

static bool has_contiguous_rows(const mpsx_view *view) {
    return !view->memory || view->strides[1] == 1;
}

bool mpsx_cuda_has_few_tokens(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                              mpsx_cuda_variant format) {
    bool has_plain_codes = !format.has_bytes && !format.has_table && format.copy_words == 4 &&
                           command->b.strides[0] == 1 && command->b.strides[1] >= command->k;
    return device->architecture == MPSX_CUDA_HOPPER && has_plain_codes &&
           mpsx_cuda_has_plain_activations(command) && has_contiguous_rows(&command->out) &&
           has_contiguous_rows(&command->c) && is_faster(device, command, format);
}

/* `splits` blocks divide the depth. */
typedef struct {
    int warp_groups, panels, splits;
} blocking;

/* In no unit. A block of three warp groups or more has a multiprocessor to itself. A cluster needs
 * neighbouring ones, so with larger clusters some are left over. */
static double cost_of(const mpsx_cuda_device *device, const mpsx_cuda_quantized_arguments *product,
                      blocking blocks) {
    int usable = blocks.splits <= 2 ? device->multiprocessors : device->multiprocessors * 7 / 8;
    int64_t clusters = mpsx_divide_up(product->rows, WARP_GROUP_ROWS * blocks.warp_groups);
    int64_t laps = mpsx_divide_up(product->depth, PANEL_DEPTH * blocks.panels);
    if (blocks.splits > mpsx_min(laps, usable)) {
        return INFINITY;
    }
    int64_t panels = mpsx_divide_up(laps, blocks.splits) * blocks.panels;
    double multiplying = (double)panels * (blocks.warp_groups + (product->tokens > 16 ? 2 : 1));
    double merging = blocks.splits > 1 ? 2 * blocks.warp_groups : 0;
    return (double)mpsx_divide_up(clusters, usable / blocks.splits) * (multiplying + merging);
}

static blocking choose_blocking(const mpsx_cuda_device *device, mpsx_cuda_variant format,
                                const mpsx_cuda_quantized_arguments *product) {
    blocking best = {2, 2, 1};
    if (product->tokens <= 8) {
        return best;
    }
    static const int splits[] = {1, 2, 3, 4, 5, 6, 8};
    double least = INFINITY;
    for (int warp_groups = 3; warp_groups <= MOST_WARP_GROUPS; warp_groups++) {
        for (size_t index = 0; index < MPSX_COUNT_OF(splits); index++) {
            bool is_crowded = product->tokens > 16 && (splits[index] > 1 || format.span_chunks < 4);
            blocking blocks = {warp_groups, is_crowded ? 1 : 2, splits[index]};
            double cost = cost_of(device, product, blocks);
            if (cost < least) {
                least = cost;
                best = blocks;
            }
        }
    }
    return best;
}

/* As the kernel's Block lays it out. */
static uint32_t shared_bytes(variant choice, int splits) {
    int tokens = 8 * choice.token_tiles, depth = PANEL_DEPTH * choice.panels;
    int slot = WARP_GROUP_ROWS * choice.warp_groups * depth / 2;
    int staged = tokens * (2 * depth + 4 * depth / (32 * choice.span_chunks));
    int inbox =
        (int)mpsx_divide_up(4 * choice.warp_groups, splits) * (splits - 1) * tokens * 16 * 4;
    return (uint32_t)(SLOTS * slot + 2 * staged + BARRIER_BYTES + inbox);
}

static mpsx_status map_codes(const mpsx_cuda_quantized_arguments *product, uint32_t rows,
                             CUtensorMap *map) {
    uint64_t lengths[] = {(uint64_t)product->depth / 2, (uint64_t)product->rows};
    uint64_t pitch = (uint64_t)product->code_row_bytes;
    uint32_t panel[] = {PANEL_ROW_BYTES, rows}, steps[] = {1, 1};
    MPSX_CUDA_TRY(cuTensorMapEncodeTiled(
                      map, CU_TENSOR_MAP_DATA_TYPE_UINT8, 2, product->codes, lengths, &pitch, panel,
                      steps, 0, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, 0),
                  "describe a weight");
    return MPSX_OK;
}

mpsx_status mpsx_cuda_add_few_tokens(mpsx_cuda_steps *steps, mpsx_cuda_variant format,
                                     const mpsx_cuda_quantized_arguments *product) {
    blocking blocks = choose_blocking(steps->device, format, product);
    variant choice = {
        .token_tiles = mpsx_divide_up(product->tokens, 8),
        .warp_groups = blocks.warp_groups,
        .panels = blocks.panels,
        .half = format.half,
        .span_chunks = format.span_chunks,
        .has_offset = format.has_offset,
        .scale_dtype = format.scale_dtype,
        .minimum_dtype = format.minimum_dtype,
        .zero_point_nibbles = format.zero_point_nibbles,
        .out_dtype = product->out.dtype,
        .addend_dtype = product->addend.dtype,
    };
    uint32_t rows = WARP_GROUP_ROWS * choice.warp_groups, splits = (uint32_t)blocks.splits;
    CUtensorMap map;
    MPSX_TRY(map_codes(product, rows, &map));
    mpsx_cuda_step step = {
        .grid = {(uint32_t)mpsx_divide_up(product->rows, rows) * splits, 1, 1},
        .block = {128 * choice.warp_groups, 1, 1},
        .cluster = splits > 1 ? splits : 0,
        .shared_bytes = shared_bytes(choice, blocks.splits),
    };
    mpsx_cuda_parameter parameters[] = {
        {&map, sizeof map}, {product, sizeof *product}, {&splits, sizeof splits}};
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_few_tokens_kernel, .variant = choice.bits};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, MPSX_COUNT_OF(parameters));
}
