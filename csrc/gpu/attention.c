/* Plans attention. How many keys there are is known only when it runs, so the number of slices
 * comes from the cache's capacity, and the kernel shares out the keys that it finds. */
#include "gpu/planner.h"

#define LEAST_KEYS_PER_SLICE 16
/* Merging slices takes a launch, which a shorter cache does not repay. */
#define LEAST_SLICED_KEYS 64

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

mpsx_status mpsx_gpu_plan_attention(mpsx_gpu_planner *planner,
                                    const mpsx_attention_command *attention) {
    AttentionArguments arguments = describe(planner, attention);
    int64_t size = mpsx_max(arguments.key_size, arguments.value_size),
            capacity = arguments.range.length;
    int64_t key_sets = attention->k.shape[0] * attention->k.shape[1];
    int64_t runs = size > SIMD_LANES * ATTENTION_RUN ? 2 : 1;
    int64_t tiles = mpsx_divide_up(arguments.queries, ATTENTION_QUERIES / runs);
    int64_t slices =
        capacity <= LEAST_SLICED_KEYS
            ? 1
            : mpsx_gpu_slices(planner, key_sets * tiles, capacity, LEAST_KEYS_PER_SLICE);
    slices = mpsx_min(slices, ATTENTION_SLICES);
    arguments.lane_shift = mpsx_gpu_log2_up(mpsx_divide_up(size, runs * ATTENTION_RUN));
    arguments.query_tiles = mpsx_gpu_divisor(tiles);
    arguments.slices = mpsx_gpu_divisor(slices);
    arguments.groups = key_sets * tiles * slices;

    int64_t queries = key_sets * arguments.queries;
    int64_t partial_bytes = (PARTIAL_HEADER + arguments.value_size) * (int64_t)sizeof(float);
    mpsx_gpu_buffer out = mpsx_gpu_bind(&attention->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, queries * slices * partial_bytes);
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, runs == 1 ? KERNEL_ATTENTION : KERNEL_WIDE_ATTENTION,
                             arguments.groups, arguments, first, mpsx_gpu_bind(&attention->q),
                             mpsx_gpu_bind(&attention->k), mpsx_gpu_bind(&attention->v),
                             mpsx_gpu_bind(&attention->positions), MPSX_GPU_FAULT_BUFFER));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.query_tiles = mpsx_gpu_divisor(arguments.queries);
    arguments.groups = queries;
    return MPSX_GPU_LAUNCH(planner, KERNEL_ATTENTION_FINISH, queries, arguments, out, first);
}
