/* Launches kernels/quantized/matmul.cu, after laying out its operands where it needs that. */
#include "cuda/ops/quantized_matmul.h"

#include <stdio.h>

#include "core/base/dtype.h"
#include "cuda/kernels/arguments.h"
#include "cuda/ops/quantized_few_tokens.h"
#include "cuda/ops/quantized_variant.h"

#define PREPARE_WARPS 4

static void describe_preparation(uint32_t bits, mpsx_cuda_source *source) {
    (void)bits;
    *source = (mpsx_cuda_source){
        .name = "cuda_prepare_activations",
        .entry_point = "prepare_activations",
        .file = "cuda/kernels/quantized/prepare_activations.cu",
    };
}

static bool preparation_example(int32_t index, int architecture, uint32_t *bits) {
    *bits = 0;
    return index == 0 && architecture >= MPSX_CUDA_FIRST_MMA_ARCHITECTURE;
}

const mpsx_cuda_kernel mpsx_cuda_prepare_activations_kernel = {describe_preparation,
                                                               preparation_example};

static void describe_transposition(uint32_t code_bits, mpsx_cuda_source *source) {
    *source = (mpsx_cuda_source){
        .name = "cuda_transpose_codes",
        .entry_point = "transpose_codes",
        .file = "cuda/kernels/quantized/transpose_codes.cu",
    };
    snprintf(source->defines, sizeof source->defines, "#define CODE_BITS %u\n", code_bits);
}

static bool transposition_example(int32_t index, int architecture, uint32_t *code_bits) {
    *code_bits = index == 0 ? 4 : 8;
    return index < 2 && architecture >= MPSX_CUDA_FIRST_MMA_ARCHITECTURE;
}

const mpsx_cuda_kernel mpsx_cuda_transpose_codes_kernel = {describe_transposition,
                                                           transposition_example};

bool mpsx_cuda_fits_tensor_cores(const mpsx_cuda_device *device,
                                 const mpsx_matmul_command *command) {
    mpsx_cuda_variant choice;
    return mpsx_cuda_choose_variant(device, command, &choice);
}

static mpsx_cuda_matrix describe_matrix(const mpsx_view *view) {
    if (!view->memory) {
        return (mpsx_cuda_matrix){0};
    }
    return (mpsx_cuda_matrix){mpsx_view_address(view), view->strides[0], view->strides[1],
                              view->dtype};
}

/* Whether a view is absent, or rows of that half dtype in aligned runs of `run`. */
static bool has_runs(const mpsx_view *view, mpsx_dtype half, int64_t run) {
    if (!view->memory) {
        return true;
    }
    int64_t offsets = (int64_t)(uintptr_t)mpsx_view_address(view) / 2 | view->strides[0];
    return view->dtype == half && view->strides[1] == 1 &&
           ((offsets | view->shape[1]) & (run - 1)) == 0;
}

/* All but the addresses. The terms come first, and then the sums. */
static mpsx_cuda_prepare_arguments plan_preparation(const mpsx_cuda_device *device,
                                                    const mpsx_matmul_command *command,
                                                    mpsx_cuda_variant choice) {
    mpsx_cuda_blocking blocking = mpsx_cuda_describe_blocking(device, choice, command);
    return (mpsx_cuda_prepare_arguments){
        .source = describe_matrix(&command->a),
        .tokens = (int)command->m,
        .depth = (int)command->k,
        .padded_depth = (int)mpsx_round_up(
            command->k, blocking.rescales ? 4 * 32 * choice.span_chunks : blocking.stage_depth),
        .term_count = choice.terms,
        .half_dtype = choice.half,
        .span = 32 * choice.span_chunks,
        .sums_stride = (int)mpsx_round_up(command->m, blocking.tokens),
        .block_tokens = blocking.warp_groups ? blocking.tokens : 0,
        .splits_sums = blocking.rescales,
        .only_reorders = blocking.warp_groups && has_runs(&command->a, choice.half, 8),
    };
}

static int prepared_token_bytes(const mpsx_cuda_prepare_arguments *preparation) {
    return preparation->term_count * preparation->padded_depth * 2;
}

static int64_t row_bytes(const mpsx_view *view, int32_t row_axis) {
    return view->shape[row_axis] == 1 ? 0 : view->strides[row_axis] * mpsx_bits(view->dtype) / 8;
}

static int64_t transposed_pitch(const mpsx_matmul_command *command) {
    return mpsx_round_up(command->k * mpsx_bits(command->b.dtype) / 8, 32);
}

/* The workspace holds any transposed codes, and then any prepared activations. */
static int64_t transposed_bytes(const mpsx_matmul_command *command) {
    return mpsx_cuda_transposes_codes(command)
               ? mpsx_round_up(command->n * transposed_pitch(command), 256)
               : 0;
}

int64_t mpsx_cuda_quantized_workspace_bytes(const mpsx_cuda_device *device,
                                            const mpsx_matmul_command *command) {
    mpsx_cuda_variant choice;
    if (!mpsx_cuda_choose_variant(device, command, &choice) || !choice.is_prepared) {
        return transposed_bytes(command);
    }
    mpsx_cuda_prepare_arguments preparation = plan_preparation(device, command, choice);
    int64_t spans = preparation.padded_depth / preparation.span;
    return transposed_bytes(command) +
           (prepared_token_bytes(&preparation) + spans * 4) * preparation.sums_stride;
}

/* Points the product's arguments at what this step writes. */
static mpsx_status add_transposition(mpsx_cuda_steps *steps, const mpsx_matmul_command *command,
                                     char *workspace, mpsx_cuda_quantized_arguments *product) {
    uint32_t code_bits = (uint32_t)mpsx_bits(command->b.dtype);
    mpsx_cuda_transpose_arguments arguments = {
        .source = mpsx_view_address(&command->b),
        .out = workspace,
        .source_pitch = row_bytes(&command->b, 0),
        .out_pitch = transposed_pitch(command),
        .rows = (int)command->k,
        .words = (int)(command->n * code_bits / 32),
    };
    product->codes = arguments.out;
    product->code_row_bytes = (int)arguments.out_pitch;

    mpsx_cuda_step step = {
        .grid = {(uint32_t)mpsx_divide_up(arguments.words, MPSX_CUDA_TRANSPOSED_WORDS),
                 (uint32_t)mpsx_divide_up(arguments.out_pitch, MPSX_CUDA_TRANSPOSED_BYTES), 1},
        .block = {MPSX_CUDA_TRANSPOSED_WORDS * MPSX_CUDA_TRANSPOSED_BYTES / 16, 1, 1},
    };
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_transpose_codes_kernel, .variant = code_bits};
    MPSX_TRY(mpsx_cuda_add_launch(steps, kernel, &step,
                                  &(mpsx_cuda_parameter){&arguments, sizeof arguments}, 1));
    /* The product reads its codes without waiting. */
    steps->may_overlap = false;
    return MPSX_OK;
}

/* So does this. */
static mpsx_status add_preparation(mpsx_cuda_steps *steps, const mpsx_matmul_command *command,
                                   mpsx_cuda_variant choice, char *workspace,
                                   mpsx_cuda_quantized_arguments *product) {
    mpsx_cuda_prepare_arguments arguments = plan_preparation(steps->device, command, choice);
    product->token_bytes = prepared_token_bytes(&arguments);
    product->activations = arguments.terms = workspace;
    product->sums = arguments.sums =
        (float *)(arguments.terms + (int64_t)arguments.sums_stride * product->token_bytes);
    product->activation_depth = arguments.padded_depth;
    product->sums_stride = arguments.sums_stride;

    int64_t tokens_per_warp = arguments.only_reorders ? MPSX_CUDA_REORDERED_TOKENS : 1;
    int64_t warps = mpsx_divide_up(command->m, tokens_per_warp) *
                    (arguments.padded_depth / MPSX_CUDA_PREPARED_STEP);
    mpsx_cuda_step step = {
        .grid = {(uint32_t)mpsx_divide_up(warps, PREPARE_WARPS), 1, 1},
        .block = {32 * PREPARE_WARPS, 1, 1},
    };
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_prepare_activations_kernel};
    return mpsx_cuda_add_launch(steps, kernel, &step,
                                &(mpsx_cuda_parameter){&arguments, sizeof arguments}, 1);
}

static mpsx_cuda_extra describe_extra(const mpsx_blocked_view *extra, mpsx_cuda_variant choice) {
    mpsx_cuda_extra result = {0};
    if (!extra->view.memory) {
        return result;
    }
    result.data = mpsx_view_address(&extra->view);
    if (mpsx_changes_along(extra, 1)) {
        result.row_stride = (int)extra->view.strides[1];
    }
    if (mpsx_changes_along(extra, 0)) {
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
                                                        mpsx_cuda_variant choice) {
    const mpsx_codebook *book = command->b_codebook;
    int sign = sign_bit(&command->b), center = choice.has_bytes ? 128 : 8;
    return (mpsx_cuda_quantized_arguments){
        .codes = mpsx_view_address(&command->b),
        .activations = mpsx_view_address(&command->a),
        .table = choice.has_table ? mpsx_view_address(&book->table.view) : NULL,
        .scale = describe_extra(&book->scale, choice),
        .minimum = describe_extra(&book->min_value, choice),
        .zero_point = describe_extra(&book->zero_point, choice),
        .source = describe_matrix(&command->a),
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
        .results_are_wide =
            has_runs(&command->out, choice.half, 4) && has_runs(&command->c, choice.half, 4),
        .alpha = command->alpha,
        .beta = command->beta,
    };
}

mpsx_status mpsx_cuda_add_quantized_matmul(mpsx_cuda_steps *steps,
                                           const mpsx_matmul_command *command,
                                           const mpsx_view *workspace) {
    mpsx_cuda_variant choice = {.bits = 0};
    mpsx_cuda_choose_variant(steps->device, command, &choice);
    const mpsx_codebook *book = command->b_codebook;
    const mpsx_view *weights[] = {&command->b, &book->scale.view, &book->min_value.view,
                                  &book->zero_point.view, &book->table.view};
    for (size_t index = 0; index < MPSX_COUNT_OF(weights); index++) {
        mpsx_cuda_settle(steps, weights[index]);
    }

    mpsx_cuda_quantized_arguments arguments = describe_arguments(command, choice);
    if (mpsx_cuda_has_few_tokens(steps->device, command, choice)) {
        return mpsx_cuda_add_few_tokens(steps, choice, &arguments);
    }
    if (mpsx_cuda_transposes_codes(command)) {
        MPSX_TRY(add_transposition(steps, command, mpsx_view_address(workspace), &arguments));
    }
    if (choice.is_prepared) {
        char *terms = mpsx_view_address(workspace) + transposed_bytes(command);
        MPSX_TRY(add_preparation(steps, command, choice, terms, &arguments));
    }
    mpsx_cuda_blocking blocking = mpsx_cuda_describe_blocking(steps->device, choice, command);
    mpsx_cuda_step step = {
        .grid = {blocking.blocks, 1, 1},
        .block = {blocking.threads, 1, 1},
        .shared_bytes = blocking.shared_bytes,
    };
    if (command->m <= blocking.tokens && arguments.code_row_bytes > 0) {
        int64_t bytes = (command->n - 1) * arguments.code_row_bytes +
                        command->k * mpsx_bits(command->b.dtype) / 8;
        step.streamed = (char *)arguments.codes;
        step.streamed_bytes = (size_t)mpsx_min(bytes, steps->device->window_bytes);
    }
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_quantized_matmul_kernel, .variant = choice.bits};
    return mpsx_cuda_add_launch(steps, kernel, &step,
                                &(mpsx_cuda_parameter){&arguments, sizeof arguments}, 1);
}
