/* Chooses and launches a variant of kernels/quantized_matmul.cu. The command's m, n and k are that
 * kernel's tokens, rows and depth. */
#include <stdio.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "cuda/kernels/arguments.h"
#include "cuda/matmul.h"

#define OLDEST_ARCHITECTURE 80
#define HOPPER 90
/* These keep the kernel's indices within 32 bits. */
#define MAX_DEPTH (1 << 20)
#define MAX_LENGTH (1 << 30)
/* Up to here, the product sums the activations itself for less than a second launch would cost. */
#define MAX_TOKENS_TO_SUM 32
#define PREPARE_WARPS 4
/* How much of the depth one warp multiplies in a stage. */
#define WARP_DEPTH 128
/* Shared memory starts with two barriers for each stage. */
#define BARRIER_BYTES 128

/* How a block's warps divide its work. A row tile is 16 rows, and a token tile 8 tokens. */
typedef struct {
    /* It suits up to this many tokens, in up to this many blocks for each multiprocessor. */
    int most_tokens, most_blocks;
    int row_tiles, token_tiles;
    int row_warps, token_warps, depth_warps;
    int stages, resident_blocks;
    bool warp_groups; /* Hopper's instructions, in which four row warps multiply as one */
} tiling;

#define ANY MAX_LENGTH

/* The first that suits is taken. Small blocks finish soonest while all of them run at once; beyond
 * that large ones do, since every block reads its tokens' activations. Tuned on an H100. */
// clang-format off
static const tiling tilings[] = {
    /* suits    tiles   warps      */
    {  2,   2,  1,  1,  1, 1, 8,  6, 2, false},
    {  8,   1,  1,  1,  1, 1, 8,  6, 2, false},
    {  8,   1,  2,  1,  1, 1, 8,  4, 2, false},
    {  8,   3,  1,  1,  1, 1, 8,  2, 3, false},
    {  8,   3,  2,  1,  1, 1, 4,  4, 3, false},
    {  8,   2,  4,  1,  1, 1, 4,  3, 2, false},
    {  8,   2,  2,  1,  2, 1, 4,  4, 2, false},
    {  8, ANY,  2,  1,  1, 1, 4,  3, 4, false},
    {ANY,   1,  1,  2,  1, 1, 8,  4, 1, false},
    {ANY,   1,  2,  2,  1, 1, 8,  4, 1, false},
    { 16,   2,  2,  2,  1, 1, 4,  3, 2, false},
    { 16, ANY,  4,  2,  1, 1, 4,  3, 2, false},
    {ANY,   1,  2,  4,  1, 1, 4,  4, 1, false},
    {ANY,   1,  2,  4,  2, 1, 4,  4, 1, false},
    { 32, ANY,  2,  4,  4, 1, 2,  4, 1, false},
    {ANY,   1,  1,  8,  4, 1, 2,  4, 1, true},
    { 64, ANY,  1,  8,  4, 1, 1,  4, 2, true},
    {ANY,   1,  1, 16,  4, 1, 2,  3, 1, true},
    {ANY, ANY,  1, 16,  8, 1, 1,  4, 1, true},
    {ANY, ANY,  2,  4,  4, 2, 1,  4, 1, false},
    {ANY, ANY,  1,  4,  4, 1, 1,  3, 1, false},
};
// clang-format on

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
} variant;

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
static int loading_warps(variant choice) {
    return tilings[choice.tiling].warp_groups ? 4 : choice.stages;
}

/* Each pitch is padded so that the rows which a warp reads at once lie in different banks. */
typedef struct {
    int code_pitch, token_pitch;   /* in bytes */
    int factor_pitch, total_pitch; /* in elements */
    int sum_bytes;
} shared_layout;

static shared_layout lay_out(variant choice) {
    const tiling *tiles = &tilings[choice.tiling];
    int depth = WARP_DEPTH * tiles->depth_warps, spans = depth / (32 * choice.span_chunks);
    return (shared_layout){
        .code_pitch = choice.has_bytes ? depth + 32 : depth / 2 + 16,
        .token_pitch = choice.terms * depth * 2 + (tiles->warp_groups ? 0 : 64),
        .factor_pitch = spans | 1,
        .total_pitch = block_rows(tiles) + 4,

        .sum_bytes = choice.is_prepared && choice.has_offset ? spans * block_tokens(tiles) * 4 : 0,
    };
}

static int shared_bytes(variant choice, const mpsx_matmul_command *command) {
    const tiling *tiles = &tilings[choice.tiling];
    shared_layout layout = lay_out(choice);
    int tokens = (int)mpsx_min(tiles->warp_groups ? MAX_LENGTH : command->m, block_tokens(tiles));
    int stage = block_rows(tiles) * (layout.code_pitch + layout.factor_pitch * 8) +
                layout.sum_bytes + tokens * layout.token_pitch;
    return BARRIER_BYTES + (int)mpsx_max(choice.stages * stage,
                                         tokens * tiles->depth_warps * layout.total_pitch * 4);
}

static void describe_product(uint32_t bits, mpsx_cuda_source *source) {
    variant choice = {.bits = bits};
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
        {"WARP_GROUPS", tiles->warp_groups},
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
        {"SUM_BYTES", layout.sum_bytes},
    };
    char *end = source->defines;
    for (size_t index = 0; index < MPSX_COUNT_OF(choices); index++) {
        end += snprintf(end, (size_t)(source->defines + sizeof source->defines - end),
                        "#define %s %d\n", choices[index].name, choices[index].value);
    }
    snprintf(source->name, sizeof source->name, "cuda_%s%d_%smma_%dx%d",
             choice.has_table ? "lut" : "q", choice.has_bytes ? 8 : 4,
             tiles->warp_groups ? "wg" : "", block_tokens(tiles), block_rows(tiles));
    source->entry_point = "quantized_matmul";
    source->files[0] = "cuda/kernels/quantized_stages.cuh";
    source->files[1] = "cuda/kernels/quantized_codes.cuh";
    source->files[2] = "cuda/kernels/quantized_matmul.cu";
}

static bool runs_on(const tiling *tiles, int architecture) {
    return tiles->warp_groups ? architecture == HOPPER : architecture >= OLDEST_ARCHITECTURE;
}

/* Every tiling, with the other choices going round at different rates. */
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
    bool has_table = index % 5 == 4, has_bytes = index % 5 == 2, is_float32 = index % 6 == 1;
    variant choice = {
        .tiling = which,
        .stages = 2 + index % 3,
        .has_bytes = has_bytes,
        .has_table = has_table,
        .copy_words = 4 >> index % 3,
        .half = is_float32 || index % 2 == 0 ? MPSX_BFLOAT16 : MPSX_FLOAT16,
        .terms = is_float32 ? 3 : 1,
        .is_prepared = is_float32 || index % 4 == 3 || tilings[which].warp_groups,
        .span_chunks = 4 >> index / 2 % 3,
        .has_offset = !has_table && index % 8 != 0,
        .scale_dtype = index == 4 ? 0 : 1 + index % 3,
        .minimum_dtype = has_table ? 0 : index % 4,
        .zero_point_nibbles = has_table || index % 4 == 0 ? 0 : index % 3,
    };
    *bits = choice.bits;
    return true;
}

static void describe_preparation(uint32_t bits, mpsx_cuda_source *source) {
    (void)bits;
    *source = (mpsx_cuda_source){
        .name = "cuda_prepare_activations",
        .entry_point = "prepare_activations",
        .files = {"cuda/kernels/prepare_activations.cu"},
    };
}

static bool preparation_example(int32_t index, int architecture, uint32_t *bits) {
    *bits = 0;
    return index == 0 && architecture >= OLDEST_ARCHITECTURE;
}

const mpsx_cuda_kernel mpsx_cuda_quantized_matmul_kernel = {describe_product, product_example};
const mpsx_cuda_kernel mpsx_cuda_prepare_activations_kernel = {describe_preparation,
                                                               preparation_example};

/* Whether one value serves the whole of an axis of the codes. */
static bool is_constant_along(const mpsx_blocked_view *extra, int32_t axis) {
    return extra->view.shape[axis] == 1 || extra->view.strides[axis] == 0;
}

/* The chunks of 32 codes, at most 4, over which an extra never changes; 0 if it does not fit. */
static uint32_t span_chunks(const mpsx_blocked_view *extra) {
    if (!extra->view.memory) {
        return 4;
    }
    int64_t reach = llabs(extra->view.strides[0] * (extra->view.shape[0] - 1)) +
                    llabs(extra->view.strides[1] * (extra->view.shape[1] - 1));
    if (reach > MAX_LENGTH || (extra->block[1] != 1 && !is_constant_along(extra, 1))) {
        return 0;
    }
    int64_t group = is_constant_along(extra, 0) ? 128 : extra->block[0];
    return (uint32_t)mpsx_min(group & -group, 128) / 32;
}

static int64_t row_bytes(const mpsx_view *view, int32_t row_axis) {
    return view->shape[row_axis] == 1 ? 0 : view->strides[row_axis] * mpsx_bits(view->dtype) / 8;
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

static bool choose_format(const mpsx_matmul_command *command, variant *choice) {
    const mpsx_codebook *book = command->b_codebook;
    const mpsx_view *zero_point = &book->zero_point.view, *minimum = &book->min_value.view;
    bool has_bytes = !mpsx_is_4bit(command->b.dtype), has_table = book->scheme == MPSX_SCHEME_LUT;
    if (has_table &&
        (has_bytes || book->vector_length != 1 || !is_constant_along(&book->table, 0) ||
         !is_constant_along(&book->table, 1) || llabs(book->entry_stride) > MAX_LENGTH)) {
        return false;
    }
    bool is_float32 = command->a.dtype == MPSX_FLOAT32;
    bool is_centered = mpsx_is_signed_integer(command->b.dtype) || book->code_offset == 8;
    *choice = (variant){
        .has_bytes = has_bytes,
        .has_table = has_table,
        .copy_words = row_alignment(&command->b, 1) / 4,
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
    choice->is_prepared = is_float32 || row_alignment(&command->a, 0) < 16 ||
                          (choice->has_offset && command->m > MAX_TOKENS_TO_SUM);
    return choice->copy_words != 0 && choice->span_chunks != 0;
}

/* Takes as many of the tiling's stages as fit in shared memory, and fails if two do not. */
static bool fit_stages(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                       variant *choice) {
    choice->stages = tilings[choice->tiling].stages;
    while (choice->stages >= 2 && shared_bytes(*choice, command) > device->shared_bytes) {
        choice->stages--;
    }
    return choice->stages >= 2;
}

static bool choose_tiling(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                          variant *choice) {
    for (uint32_t index = 0; index < MPSX_COUNT_OF(tilings); index++) {
        const tiling *tiles = &tilings[index];
        variant candidate = *choice;
        candidate.tiling = index;
        candidate.is_prepared |= tiles->warp_groups;
        /* Tables and short groups take more instructions, so one token tile needs more warps. */
        bool is_too_slow = (choice->has_table || choice->span_chunks == 1) &&
                           tiles->row_tiles == 4 && tiles->token_tiles == 1;
        if (command->m <= tiles->most_tokens && !is_too_slow &&
            runs_on(tiles, device->architecture) &&
            block_count(tiles, command) <= (int64_t)tiles->most_blocks * device->multiprocessors &&
            fit_stages(device, command, &candidate)) {
            *choice = candidate;
            return true;
        }
    }
    return false;
}

static bool choose(const mpsx_cuda_device *device, const mpsx_matmul_command *command,
                   variant *choice) {
    return !command->a_codebook && command->out.rank == 2 && command->k <= MAX_DEPTH &&
           mpsx_max(command->m, command->n) <= MAX_LENGTH &&
           command->m * mpsx_max(command->n, command->k) / 32 <= MAX_LENGTH &&
           choose_format(command, choice) && choose_tiling(device, command, choice);
}

bool mpsx_cuda_fits_tensor_cores(const mpsx_cuda_device *device,
                                 const mpsx_matmul_command *command) {
    variant choice;
    return choose(device, command, &choice);
}

static mpsx_cuda_matrix describe_matrix(const mpsx_view *view) {
    if (!view->memory) {
        return (mpsx_cuda_matrix){0};
    }
    return (mpsx_cuda_matrix){mpsx_view_address(view), view->strides[0], view->strides[1],
                              view->dtype};
}

/* All but the addresses. The workspace holds the terms, and then the sums. */
static mpsx_cuda_prepare_arguments plan_preparation(const mpsx_matmul_command *command,
                                                    variant choice) {
    const tiling *tiles = &tilings[choice.tiling];
    return (mpsx_cuda_prepare_arguments){
        .source = describe_matrix(&command->a),
        .tokens = (int)command->m,
        .depth = (int)command->k,
        .padded_depth = (int)mpsx_round_up(command->k, WARP_DEPTH * tiles->depth_warps),
        .term_count = choice.terms,
        .half_dtype = choice.half,
        .span = 32 * choice.span_chunks,
        .sums_stride = (int)mpsx_round_up(command->m, block_tokens(tiles)),
        .block_tokens = tiles->warp_groups ? block_tokens(tiles) : 0,
    };
}

static int prepared_token_bytes(const mpsx_cuda_prepare_arguments *preparation) {
    return preparation->term_count * preparation->padded_depth * 2;
}

int64_t mpsx_cuda_quantized_workspace_bytes(const mpsx_cuda_device *device,
                                            const mpsx_matmul_command *command) {
    variant choice;
    if (!choose(device, command, &choice) || !choice.is_prepared) {
        return 0;
    }
    mpsx_cuda_prepare_arguments preparation = plan_preparation(command, choice);
    int64_t spans = preparation.padded_depth / preparation.span;
    return (prepared_token_bytes(&preparation) + spans * 4) * preparation.sums_stride;
}

/* Points the product's arguments at what this step writes. */
static mpsx_status add_preparation(mpsx_cuda_steps *steps, const mpsx_matmul_command *command,
                                   variant choice, mpsx_cuda_quantized_arguments *product) {
    mpsx_cuda_prepare_arguments arguments = plan_preparation(command, choice);
    product->token_bytes = prepared_token_bytes(&arguments);
    product->activations = arguments.terms = steps->workspace->address;
    product->sums = arguments.sums =
        (float *)(arguments.terms + (int64_t)arguments.sums_stride * product->token_bytes);
    product->activation_depth = arguments.padded_depth;
    product->sums_stride = arguments.sums_stride;

    const mpsx_cuda_function *function;
    MPSX_TRY(
        mpsx_cuda_find_own(steps->device, &mpsx_cuda_prepare_activations_kernel, 0, &function));
    int64_t warps = command->m * (arguments.padded_depth / MPSX_CUDA_PREPARED_STEP);
    mpsx_cuda_step step = {
        .name = function->name,
        .function = function->handle,
        .grid = {(uint32_t)mpsx_divide_up(warps, PREPARE_WARPS), 1, 1},
        .block = {32 * PREPARE_WARPS, 1, 1},
    };
    return mpsx_cuda_add_step(steps, &step, &(mpsx_cuda_parameter){&arguments, sizeof arguments},
                              1);
}

static mpsx_cuda_extra describe_extra(const mpsx_blocked_view *extra, variant choice) {
    mpsx_cuda_extra result = {0};
    if (!extra->view.memory) {
        return result;
    }
    result.data = mpsx_view_address(&extra->view);
    if (!is_constant_along(extra, 1)) {
        result.row_stride = (int)extra->view.strides[1];
    }
    if (!is_constant_along(extra, 0)) {
        int64_t spans_in_group = extra->block[0] / (32 * choice.span_chunks);
        result.group_stride = (int)extra->view.strides[0];
        result.group_multiplier = (unsigned)mpsx_divide_up(INT64_C(1) << 31, spans_in_group);
    }
    return result;
}

static int sign_bit(const mpsx_view *view) {
    bool is_signed = view->memory && mpsx_is_signed_integer(view->dtype);
    return is_signed ? 1 << (mpsx_bits(view->dtype) - 1) : 0;
}

static mpsx_cuda_quantized_arguments describe_arguments(const mpsx_matmul_command *command,
                                                        variant choice) {
    const mpsx_codebook *book = command->b_codebook;
    int sign = sign_bit(&command->b), center = choice.has_bytes ? 128 : 8;
    return (mpsx_cuda_quantized_arguments){
        .codes = mpsx_view_address(&command->b),
        .activations = mpsx_view_address(&command->a),
        .table = choice.has_table ? mpsx_view_address(&book->table.view) : NULL,
        .scale = describe_extra(&book->scale, choice),
        .minimum = describe_extra(&book->min_value, choice),
        .zero_point = describe_extra(&book->zero_point, choice),
        .addend = describe_matrix(&command->c),
        .out = describe_matrix(&command->out),
        .rows = (int)command->n,
        .tokens = (int)command->m,
        .depth = (int)command->k,
        .activation_depth = (int)command->k,
        .code_row_bytes = (int)row_bytes(&command->b, 1),
        .token_bytes = (int)row_bytes(&command->a, 0),
        .table_stride = (int)book->entry_stride,
        .table_dtype = book->table.view.dtype,
        .code_signs = (unsigned)sign * (choice.has_bytes ? 0x01010101 : 0x11111111),
        .zero_point_sign = sign_bit(&book->zero_point.view),
        .code_shift = center - sign - book->code_offset,
        .alpha = command->alpha,
        .beta = command->beta,
    };
}

mpsx_status mpsx_cuda_add_quantized_matmul(mpsx_cuda_steps *steps,
                                           const mpsx_matmul_command *command) {
    variant choice = {.bits = 0};
    choose(steps->device, command, &choice);
    const mpsx_codebook *book = command->b_codebook;
    const mpsx_view *weights[] = {&command->b, &book->scale.view, &book->min_value.view,
                                  &book->zero_point.view, &book->table.view};
    for (size_t index = 0; index < MPSX_COUNT_OF(weights); index++) {
        mpsx_cuda_settle(steps, weights[index]);
    }

    mpsx_cuda_quantized_arguments arguments = describe_arguments(command, choice);
    if (choice.is_prepared) {
        MPSX_TRY(add_preparation(steps, command, choice, &arguments));
    }
    const mpsx_cuda_function *function;
    MPSX_TRY(mpsx_cuda_find_own(steps->device, &mpsx_cuda_quantized_matmul_kernel, choice.bits,
                                &function));
    const tiling *tiles = &tilings[choice.tiling];
    mpsx_cuda_step step = {
        .name = function->name,
        .function = function->handle,
        .grid = {(uint32_t)block_count(tiles, command), 1, 1},
        .block = {32 * (tiles->row_warps * tiles->token_warps * tiles->depth_warps +
                        loading_warps(choice)),
                  1, 1},
        .shared_bytes = shared_bytes(choice, command),
    };
    if (command->m <= block_tokens(tiles) && arguments.code_row_bytes > 0) {
        int64_t bytes = (command->n - 1) * arguments.code_row_bytes +
                        command->k * mpsx_bits(command->b.dtype) / 8;
        step.streamed = mpsx_view_address(&command->b);
        step.streamed_bytes = (size_t)mpsx_min(bytes, steps->device->window_bytes);
    }
    return mpsx_cuda_add_step(steps, &step, &(mpsx_cuda_parameter){&arguments, sizeof arguments},
                              1);
}
