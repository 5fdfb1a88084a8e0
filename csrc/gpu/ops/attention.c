/* Plans attention. How many keys there are is known only when it runs, so the number of slices
 * comes from the cache's capacity, and the kernel shares out the keys that it finds. */
#include "gpu/ops/ops.h"

/* Merging slices takes a launch, which a shorter cache does not repay. */
#define LEAST_SLICED_KEYS (2 * SIMD_LANES)

/* With fewer queries to a key head, large tiles leave too few threadgroups. */
#define LEAST_PREFILL_QUERIES 1024

static AttentionArguments describe(const mpsx_gpu_planner *planner,
                                   const mpsx_attention_command *attention) {
    const mpsx_view *q = &attention->q, *k = &attention->k, *v = &attention->v;
    int64_t sharing = q->shape[1] / k->shape[1];
    AttentionArguments arguments = {
        .q = mpsx_gpu_operand(q),
        .k = mpsx_gpu_operand(k),
        .v = mpsx_gpu_operand(v),
        .positions = mpsx_gpu_operand(&attention->positions),
        .out = mpsx_gpu_operand(&attention->out),
        .range = {0, k->shape[2], planner->command},
        .queries = sharing * q->shape[2],
        .key_heads = mpsx_gpu_divisor(k->shape[1]),
        .heads_per_key_head = mpsx_gpu_divisor(sharing),
        .key_size = (int32_t)k->shape[3],
        .value_size = (int32_t)v->shape[3],
        .scale = attention->scale,
    };
    memcpy(arguments.q_strides, q->strides, sizeof arguments.q_strides);
    memcpy(arguments.k_strides, k->strides, sizeof arguments.k_strides);
    memcpy(arguments.v_strides, v->strides, sizeof arguments.v_strides);
    memcpy(arguments.out_strides, attention->out.strides, sizeof arguments.out_strides);
    memcpy(arguments.position_strides, attention->positions.strides,
           sizeof arguments.position_strides);
    return arguments;
}

/* Whether keys or values fit one block, in whole and aligned runs of 8. */
static bool is_wide(const mpsx_view *cache) {
    int64_t strides = 0;
    for (int32_t axis = 0; axis < 3; axis++) {
        strides |= cache->shape[axis] > 1 ? cache->strides[axis] : 0;
    }
    return cache->shape[3] <= ATTENTION_BLOCK && cache->shape[3] % 8 == 0 &&
           cache->strides[3] == 1 &&
           mpsx_gpu_alignment(strides * mpsx_item_size(cache->dtype) |
                              mpsx_gpu_operand(cache).phase) == 16;
}

mpsx_status mpsx_gpu_plan_attention(mpsx_gpu_planner *planner,
                                    const mpsx_attention_command *attention) {
    AttentionArguments arguments = describe(planner, attention);
    mpsx_gpu_kernel_id kernel = KERNEL_GENERAL_ATTENTION;
    if (is_wide(&attention->k) && is_wide(&attention->v)) {
        kernel = arguments.queries >= LEAST_PREFILL_QUERIES ? KERNEL_PREFILL_ATTENTION
                                                            : KERNEL_ATTENTION;
    }
    int64_t key_sets = attention->k.shape[0] * attention->k.shape[1];
    int64_t capacity = arguments.range.length;
    int64_t tiles = mpsx_divide_up(arguments.queries,
                                   kernel == KERNEL_PREFILL_ATTENTION ? MANY_QUERIES : FEW_QUERIES);
    int64_t slices =
        mpsx_gpu_slices(planner, key_sets * tiles, capacity + SIMD_LANES - 1, SIMD_LANES);
    slices = capacity <= LEAST_SLICED_KEYS ? 1 : mpsx_min(slices, ATTENTION_SLICES);
    arguments.query_tiles = mpsx_gpu_divisor(tiles);
    arguments.slices = mpsx_gpu_divisor(slices);
    arguments.groups = key_sets * tiles * slices;
    arguments.record_length = 1 + (int32_t)mpsx_divide_up(arguments.value_size, FLOAT_RUN);

    int64_t queries = key_sets * arguments.queries;
    int64_t record_bytes = arguments.record_length * FLOAT_RUN * (int64_t)sizeof(float);
    mpsx_gpu_buffer out = mpsx_gpu_bind(&attention->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, queries * slices * record_bytes);
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, kernel, arguments.groups, arguments, first,
                             mpsx_gpu_bind(&attention->q), mpsx_gpu_bind(&attention->k),
                             mpsx_gpu_bind(&attention->v), mpsx_gpu_bind(&attention->positions),
                             MPSX_GPU_FAULT_BUFFER));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.query_tiles = mpsx_gpu_divisor(arguments.queries);
    arguments.value_blocks =
        mpsx_gpu_divisor(mpsx_divide_up(arguments.value_size, ATTENTION_BLOCK));
    arguments.groups = queries * arguments.value_blocks.value;
    return MPSX_GPU_LAUNCH(planner, KERNEL_ATTENTION_FINISH, arguments.groups, arguments, out,
                           first);
}
