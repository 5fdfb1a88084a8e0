#include "cuda/ops/quantized_variant.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/base/dtype.h"

/* These keep the kernel's indices within 32 bits. */
#define MAX_DEPTH (1 << 20)
#define MAX_LENGTH (1 << 30)
/* Up to this many tokens, summing the activations in the product beats a second launch. */
#define MAX_TOKENS_TO_SUM 32
/* Up to this many, codes that run along n are left to the portable kernels, and not transposed. */
#define MAX_TOKENS_ACROSS 2
/* How much of the depth one warp multiplies in a stage. */
#define WARP_DEPTH 128
/* Shared memory starts with two barriers for each stage, and then any table of pairs. */
#define BARRIER_BYTES 128
#define PAIR_TABLE_BYTES (32 << 10)
/* A rescaling block copies its codes up to this many stages ahead. */
#define MOST_CODE_STAGES 8
#define HOPPER_SHARED_BYTES (227 << 10)
/* Decoding a round's codes costs it as much as this many more tokens would. */
#define ROUND_OVERHEAD_TOKENS 32
/* The driver keeps this much shared memory for each block. */
#define RESERVED_BYTES 1024

/* How a block's warps divide its work. A row tile is 16 rows, and a token tile 8 tokens. */
typedef struct {
    /* It suits up to this many tokens, in up to this many blocks for each multiprocessor. */
    int most_tokens, most_blocks;
    int row_tiles, token_tiles;
    int row_warps, token_warps, depth_warps;
    int stages, resident_blocks;
    /* WARP_GROUPS is Hopper's instructions, in which four row warps multiply as one. RESCALING is
     * those too, in kernels/quantized/rescaling_matmul.cu, which has room for twice the totals. */
    enum { WARPS, WARP_GROUPS, RESCALING } method;
} tiling;

#define ANY MAX_LENGTH

/* The first that suits is taken. Small blocks are fastest while all of them can run at once. Beyond
 * that, large ones are, since every block reads its tokens' activations. Tuned on an H100. */
// clang-format off
static const tiling tilings[] = {
    /* suits    tiles   warps      */
    {  2,   2,  1,  1,  1, 1, 8,  6, 2, WARPS},
    {  8,   1,  1,  1,  1, 1, 8,  6, 2, WARPS},
    {  8,   1,  2,  1,  1, 1, 8,  4, 2, WARPS},
    {  8,   3,  1,  1,  1, 1, 8,  2, 3, WARPS},
    {  8,   3,  2,  1,  1, 1, 4,  4, 3, WARPS},
    {  8,   2,  4,  1,  1, 1, 4,  3, 2, WARPS},
    {  8,   2,  2,  1,  2, 1, 4,  4, 2, WARPS},
    {  8, ANY,  2,  1,  1, 1, 4,  3, 4, WARPS},
    {ANY,   1,  1,  2,  1, 1, 8,  4, 1, WARPS},
    {ANY,   1,  2,  2,  1, 1, 8,  4, 1, WARPS},
    { 16,   2,  2,  2,  1, 1, 4,  3, 2, WARPS},
    { 16, ANY,  4,  2,  1, 1, 4,  3, 2, WARPS},
    {ANY,   1,  2,  4,  1, 1, 4,  4, 1, WARPS},
    {ANY,   1,  2,  4,  2, 1, 4,  4, 1, WARPS},
    { 32, ANY,  2,  4,  4, 1, 2,  4, 1, WARPS},
    {ANY,   1,  1,  8,  4, 1, 2,  4, 1, WARP_GROUPS},
    { 64, ANY,  1,  8,  8, 1, 1,  6, 1, RESCALING},
    { 64, ANY,  1,  8,  4, 1, 1,  4, 2, WARP_GROUPS},
    {ANY,   1,  1, 16,  4, 1, 2,  3, 1, WARP_GROUPS},
    {ANY, ANY,  1, 16,  8, 1, 1,  4, 1, RESCALING},
    {ANY, ANY,  1, 32,  8, 1, 1,  3, 1, RESCALING},
    {ANY, ANY,  1, 16,  8, 1, 1,  4, 1, WARP_GROUPS},
    {ANY, ANY,  2,  4,  4, 2, 1,  4, 1, WARPS},
    {ANY, ANY,  1,  4,  4, 1, 1,  3, 1, WARPS},
};
// clang-format on

static bool has_warp_groups(const tiling *tiles) {
    return tiles->method != WARPS;
}

static int block_rows(const tiling *tiles) {
    return 16 * tiles->row_tiles * tiles->row_warps;
}

static int block_tokens(const tiling *tiles) {
    return 8 * tiles->token_tiles * tiles->token_warps;
}

static int64_t block_count(const tiling *tiles, const mpsx_matmul_command *command) {
    return mpsx_divide_up(command->n, block_rows(tiles)) *
           mpsx_divide_up(command->m, block_tokens(tiles));
}

/* One for each stage, but warp groups come whole. */
static int loading_warps(mpsx_cuda_variant choice) {
    return has_warp_groups(&tilings[choice.tiling]) ? 4 : choice.stages;
}

/* Each pitch is padded so that the rows which a warp reads at once lie in different banks. */
typedef struct {
    int code_pitch, token_pitch;   /* in bytes */
    int factor_pitch, total_pitch; /* in elements */
    int sum_bytes, table_bytes;
} shared_layout;

static shared_layout lay_out(mpsx_cuda_variant choice) {
    const tiling *tiles = &tilings[choice.tiling];
    int depth = WARP_DEPTH * tiles->depth_warps, spans = depth / (32 * choice.span_chunks);
    int sums = tiles->method == RESCALING ? 4 : spans;
    return (shared_layout){
        .code_pitch = choice.has_bytes ? depth + 32 : depth / 2 + 16,
        .token_pitch = choice.terms * depth * 2 + (has_warp_groups(tiles) ? 0 : 64),
        .factor_pitch = spans | 1,
        .total_pitch = block_rows(tiles) + 4,
        .table_bytes = choice.has_table && !has_warp_groups(tiles) ? PAIR_TABLE_BYTES : 0,
        .sum_bytes = choice.is_prepared && choice.has_offset ? sums * block_tokens(tiles) * 4 : 0,
    };
}

/* A rescaling block's codes take the room that its activations leave. */
static int code_stage_bytes(mpsx_cuda_variant choice) {
    return block_rows(&tilings[choice.tiling]) * WARP_DEPTH / (choice.has_bytes ? 1 : 2);
}

static int bytes_before_codes(mpsx_cuda_variant choice) {
    shared_layout layout = lay_out(choice);
    int slot = block_tokens(&tilings[choice.tiling]) * layout.token_pitch + layout.sum_bytes;
    return BARRIER_BYTES + choice.stages * slot;
}

static int code_stages(mpsx_cuda_variant choice) {
    int stages = MOST_CODE_STAGES, room = HOPPER_SHARED_BYTES - bytes_before_codes(choice);
    while (stages > 1 && stages * code_stage_bytes(choice) > room) {
        stages /= 2;
    }
    return stages;
}

static int shared_bytes(mpsx_cuda_variant choice, const mpsx_matmul_command *command) {
    const tiling *tiles = &tilings[choice.tiling];
    if (tiles->method == RESCALING) {
        return bytes_before_codes(choice) + code_stages(choice) * code_stage_bytes(choice);
    }
    shared_layout layout = lay_out(choice);
    int tokens =
        (int)mpsx_min(has_warp_groups(tiles) ? MAX_LENGTH : command->m, block_tokens(tiles));
    int stage = block_rows(tiles) * (layout.code_pitch + layout.factor_pitch * 8) +
                layout.sum_bytes + tokens * layout.token_pitch;
    int totals = tokens * tiles->depth_warps * layout.total_pitch * 4;
    return BARRIER_BYTES + layout.table_bytes + (int)mpsx_max(choice.stages * stage, totals);
}

static void describe_product(uint32_t bits, mpsx_cuda_source *source) {
    mpsx_cuda_variant choice = {.bits = bits};
    const tiling *tiles = &tilings[choice.tiling];
    shared_layout layout = lay_out(choice);
    const struct {
        const char *name;
        int value;
    } choices[] = {
        {"ROW_TILES", tiles->row_tiles},
        {"TOKEN_TILES", tiles->token_tiles},
        {"WARP_DEPTH", WARP_DEPTH},
        {"ROW_WARPS", tiles->row_warps},
        {"TOKEN_WARPS", tiles->token_warps},
        {"DEPTH_WARPS", tiles->depth_warps},
        {"WARP_GROUPS", has_warp_groups(tiles)},
        {"CODE_STAGES", code_stages(choice)},
        {"STAGES", choice.stages},
        {"CODE_BITS", choice.has_bytes ? 8 : 4},
        {"HAS_TABLE", choice.has_table},
        {"COPY_BYTES", 4 * choice.copy_words},
        {"HALF", choice.half},
        {"TERMS", choice.terms},
        {"SPAN", 32 * choice.span_chunks},
        {"HAS_OFFSET", choice.has_offset},
        {"SCALE_DTYPE", choice.scale_dtype},
        {"MINIMUM_DTYPE", choice.minimum_dtype},
        {"ZERO_POINT_BITS", 4 * choice.zero_point_nibbles},
        {"CODE_PITCH", layout.code_pitch},
        {"TOKEN_PITCH", layout.token_pitch},
        {"FACTOR_PITCH", layout.factor_pitch},
        {"TOTAL_PITCH", layout.total_pitch},
        {"BARRIER_BYTES", BARRIER_BYTES},
        {"LOADING_WARPS", loading_warps(choice)},
        {"RESIDENT_BLOCKS", tiles->resident_blocks},
        {"TABLE_BYTES", layout.table_bytes},
        {"SUM_BYTES", layout.sum_bytes},
    };
    char *end = source->defines;
    for (size_t index = 0; index < MPSX_COUNT_OF(choices); index++) {
        end += snprintf(end, (size_t)(source->defines + sizeof source->defines - end),
                        "#define %s %d\n", choices[index].name, choices[index].value);
    }
    snprintf(source->name, sizeof source->name, "cuda_%s%d_%smma_%dx%d",
             choice.has_table ? "lut" : "q", choice.has_bytes ? 8 : 4,
             has_warp_groups(tiles) ? "wg" : "", block_tokens(tiles), block_rows(tiles));
    source->entry_point = "quantized_matmul";
    source->file = tiles->method == RESCALING ? "cuda/kernels/quantized/rescaling_matmul.cu"
                                              : "cuda/kernels/quantized/matmul.cu";
}

static bool runs_on(const tiling *tiles, int architecture) {
    return has_warp_groups(tiles) ? architecture == MPSX_CUDA_HOPPER
                                  : architecture >= MPSX_CUDA_FIRST_MMA_ARCHITECTURE;
}

/* One example for each tiling. The other choices cycle at different rates, to vary the mix. */
static bool product_example(int32_t index, int architecture, uint32_t *bits) {
    uint32_t which = 0;
    for (int32_t skipped = 0; which < MPSX_COUNT_OF(tilings); which++) {
        if (runs_on(&tilings[which], architecture) && skipped++ == index) {
            break;
        }
    }
    if (which == MPSX_COUNT_OF(tilings)) {
        return false;
    }
    bool rescales = tilings[which].method == RESCALING;
    bool has_table = index % 5 == 0 && !rescales, has_bytes = index % 5 == 2;
    bool is_float32 = index % 6 == 1 && !rescales;
    mpsx_cuda_variant choice = {
        .tiling = which,
        .stages = 2 + index % 3,
        .has_bytes = has_bytes,
        .has_table = has_table,
        .copy_words = 4 >> index % 3,
        .half = is_float32 || index % 2 == 0 ? MPSX_BFLOAT16 : MPSX_FLOAT16,
        .terms = is_float32 ? 3 : 1,
        .is_prepared = is_float32 || index % 4 == 3 || has_warp_groups(&tilings[which]),
        .span_chunks = 4 >> index / 2 % 3,
        .has_offset = !has_table && index % 8 != 0,
        .scale_dtype = index == 5 ? 0 : 1 + index % 3,
        .minimum_dtype = has_table ? 0 : index % 4,
        .zero_point_nibbles = has_table || index % 4 == 0 ? 0 : index % 3,
    };
    *bits = choice.bits;
    return true;
}

const mpsx_cuda_kernel mpsx_cuda_quantized_matmul_kernel = {describe_product, product_example};

/* The chunks of 32 codes, at most 4, over which an extra never changes; 0 if it does not fit. */
static uint32_t span_chunks(const mpsx_blocked_view *extra) {
    if (!extra->view.memory) {
        return 4;
    }
    int64_t reach = llabs(extra->view.strides[0] * (extra->view.shape[0] - 1)) +
                    llabs(extra->view.strides[1] * (extra->view.shape[1] - 1));
    if (reach > MAX_LENGTH || (extra->block[1] != 1 && mpsx_changes_along(extra, 1))) {
        return 0;
    }
    int64_t group = mpsx_changes_along(extra, 0) ? extra->block[0] : 128;
    return (uint32_t)mpsx_min(group & -group, 128) / 32;
}

/* The greatest power of two, up to 16, that divides the start and length in bytes of every row; 0
 * unless the rows are contiguous. */
static int64_t row_alignment(const mpsx_view *view, int32_t row_axis) {
    int64_t bits = mpsx_bits(view->dtype), length = view->shape[1 - row_axis];
    int64_t stride = view->shape[row_axis] == 1 ? 0 : view->strides[row_axis];
    if (view->strides[1 - row_axis] != 1 || llabs(stride) > MAX_LENGTH / 2) {
        return 0;
    }
    uint64_t all = (uintptr_t)mpsx_view_address(view) * 8 | stride * bits | length * bits | 128;
    return (int64_t)(all & -all) / 8;
}

bool mpsx_cuda_has_plain_activations(const mpsx_matmul_command *command) {
    return command->a.dtype != MPSX_FLOAT32 && row_alignment(&command->a, 0) == 16;
}

bool mpsx_cuda_transposes_codes(const mpsx_matmul_command *command) {
    return command->m > MAX_TOKENS_ACROSS && row_alignment(&command->b, 1) == 0 &&
           row_alignment(&command->b, 0) >= 4;
}

/* That of the codes which the product reads. */
static int64_t code_alignment(const mpsx_matmul_command *command) {
    int64_t bits = command->k * mpsx_bits(command->b.dtype) | 128;
    return mpsx_cuda_transposes_codes(command) ? (bits & -bits) / 8 : row_alignment(&command->b, 1);
}

static bool choose_format(const mpsx_matmul_command *command, mpsx_cuda_variant *choice) {
    const mpsx_codebook *book = command->b_codebook;
    const mpsx_view *zero_point = &book->zero_point.view, *minimum = &book->min_value.view;
    bool has_bytes = !mpsx_is_4bit(command->b.dtype), has_table = book->scheme == MPSX_SCHEME_LUT;
    if (has_table &&
        (has_bytes || book->vector_length != 1 || mpsx_changes_along(&book->table, 0) ||
         mpsx_changes_along(&book->table, 1) || llabs(book->entry_stride) > MAX_LENGTH)) {
        return false;
    }
    bool is_float32 = command->a.dtype == MPSX_FLOAT32;
    bool is_centered = mpsx_is_signed_integer(command->b.dtype) || book->code_offset == 8;
    *choice = (mpsx_cuda_variant){
        .has_bytes = has_bytes,
        .has_table = has_table,
        .copy_words = code_alignment(command) / 4,
        .half = is_float32 ? MPSX_BFLOAT16 : command->a.dtype,
        .terms = is_float32 && command->precision == MPSX_PRECISION_EXACT ? 3 : 1,
        .span_chunks =
            mpsx_min(span_chunks(&book->scale),
                     mpsx_min(span_chunks(&book->min_value), span_chunks(&book->zero_point))),
        .has_offset = !has_table && (zero_point->memory || minimum->memory || !is_centered),
        .scale_dtype = book->scale.view.memory ? book->scale.view.dtype : 0,
        .minimum_dtype = minimum->memory ? minimum->dtype : 0,
        .zero_point_nibbles = zero_point->memory ? mpsx_bits(zero_point->dtype) / 4 : 0,
    };
    choice->is_prepared = !mpsx_cuda_has_plain_activations(command) ||
                          (choice->has_offset && command->m > MAX_TOKENS_TO_SUM);
    return choice->copy_words != 0 && choice->span_chunks != 0;
}

/* Takes as many of the tiling's stages as let its blocks share a multiprocessor, but at least two.
 * If two do not fit, only a tiling for ANY number of blocks passes, and runs fewer at once. */
static bool fit_stages(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                       mpsx_cuda_variant *choice) {
    const tiling *tiles = &tilings[choice->tiling];
    int64_t sharing = mpsx_min(mpsx_divide_up(block_count(tiles, command), device->multiprocessors),
                               tiles->resident_blocks);
    int64_t room = (device->shared_bytes + RESERVED_BYTES) / sharing - RESERVED_BYTES;
    choice->stages = tiles->stages;
    while (choice->stages > 2 && shared_bytes(*choice, command) > room) {
        choice->stages--;
    }
    int64_t limit = tiles->most_blocks == ANY ? device->shared_bytes : room;
    return shared_bytes(*choice, command) <= limit;
}

/* Rescaling leaves the whole depth to the tensor cores' truncating sums, which float32 results
 * would show. */
static bool may_rescale(const mpsx_matmul_command *command, mpsx_cuda_variant choice) {
    return !choice.has_table && choice.terms == 1 &&
           (command->out.dtype != MPSX_FLOAT32 || command->precision != MPSX_PRECISION_EXACT);
}

/* Rescaling blocks work in rounds. A round takes this long, in the time of one token. */
static int64_t rescaling_time(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                              const tiling *tiles) {
    return mpsx_divide_up(block_count(tiles, command), device->multiprocessors) *
           (block_tokens(tiles) + ROUND_OVERHEAD_TOKENS);
}

static bool is_slower_than_next(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                                const tiling *tiles) {
    return tiles->method == RESCALING && tiles[1].method == RESCALING &&
           rescaling_time(device, command, tiles) > rescaling_time(device, command, tiles + 1);
}

static bool choose_tiling(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                          mpsx_cuda_variant *choice) {
    for (uint32_t index = 0; index < MPSX_COUNT_OF(tilings); index++) {
        const tiling *tiles = &tilings[index];
        mpsx_cuda_variant candidate = *choice;
        candidate.tiling = index;
        candidate.is_prepared |= has_warp_groups(tiles);
        /* Short groups take more instructions, so one token tile needs more warps. */
        bool is_too_slow =
            choice->span_chunks == 1 && tiles->row_tiles == 4 && tiles->token_tiles == 1;
        if (command->m <= tiles->most_tokens && !is_too_slow &&
            !is_slower_than_next(device, command, tiles) &&
            (tiles->method != RESCALING || may_rescale(command, *choice)) &&
            runs_on(tiles, device->architecture) &&
            block_count(tiles, command) <= (int64_t)tiles->most_blocks * device->multiprocessors &&
            fit_stages(device, command, &candidate)) {
            *choice = candidate;
            return true;
        }
    }
    return false;
}

bool mpsx_cuda_choose_variant(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                              mpsx_cuda_variant *choice) {
    return !command->a_codebook && command->out.rank == 2 && command->k <= MAX_DEPTH &&
           mpsx_max(command->m, command->n) <= MAX_LENGTH &&
           command->m * mpsx_max(command->n, command->k) / 32 <= MAX_LENGTH &&
           choose_format(command, choice) && choose_tiling(device, command, choice);
}

mpsx_cuda_blocking mpsx_cuda_describe_blocking(const mpsx_cuda_device *device,
                                               mpsx_cuda_variant choice,
                                               const mpsx_matmul_command *command) {
    const tiling *tiles = &tilings[choice.tiling];
    int warps = tiles->row_warps * tiles->token_warps * tiles->depth_warps + loading_warps(choice);
    /* Rescaling blocks stay, and take one patch of the results after another. */
    int64_t most_blocks = tiles->method == RESCALING ? device->multiprocessors : INT64_MAX;
    return (mpsx_cuda_blocking){
        .blocks = (uint32_t)mpsx_min(block_count(tiles, command), most_blocks),
        .threads = 32 * warps,
        .shared_bytes = shared_bytes(choice, command),
        .tokens = block_tokens(tiles),
        .stage_depth = WARP_DEPTH * tiles->depth_warps,
        .warp_groups = has_warp_groups(tiles),
        .rescales = tiles->method == RESCALING,
    };
}
