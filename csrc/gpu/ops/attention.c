/* Plans attention. With positions, how many keys there are is known only when it runs. So the
 * number of slices comes from the cache's capacity, and the kernel shares out the keys it finds. */
#include "gpu/ops/attention.h"

#include "gpu/ops/ops.h"

/* How much of the keys and values can be expected to stay in the GPU's cache. */
#define CACHED_BYTES (16 << 20)
#define LEAST_MMA_HEAD 32
#define MAX_MMA_ROWS (1 << 30)
#define MOST_SCALAR_KEYS 4096
#define MMA_STEP 64
#define MMA_GROUPS_PER_MULTIPROCESSOR 2

_Static_assert(BLOCK_UNIT == MPSX_BLOCK_UNIT, "the kernels look up a block for each such run");

/* The tiles are of a half type only where that rounds no operand, and no more than `out` does. */
static mpsx_dtype tile_dtype(const mpsx_attention_command *attention) {
    mpsx_dtype dtype = attention->out.dtype;
    bool is_shared =
        attention->q.dtype == dtype && attention->k.dtype == dtype && attention->v.dtype == dtype;
    return is_shared ? dtype : MPSX_FLOAT32;
}

static bool is_wide_tile(const mpsx_attention_command *attention, const mpsx_view *view) {
    return mpsx_gpu_has_wide_rows(view, tile_dtype(attention));
}

static void copy_strides(int64_t *strides, const mpsx_view *view) {
    for (int32_t axis = 0; view->memory && axis < view->rank; axis++) {
        strides[axis] = view->shape[axis] > 1 ? view->strides[axis] : 0;
    }
}

/* Sections are even, and each one's keys and values fit the cache. */
static int64_t section_size(const mpsx_attention_command *attention, int64_t key_sets) {
    const mpsx_view *k = &attention->k, *v = &attention->v;
    int64_t row_bytes = (k->shape[3] + v->shape[3]) * mpsx_item_size(k->dtype);
    int64_t fitting = mpsx_max(CACHED_BYTES / row_bytes / mpsx_key_count(attention), 1);
    return mpsx_divide_up(key_sets, mpsx_divide_up(key_sets, fitting));
}

AttentionArguments mpsx_gpu_describe_attention(const mpsx_attention_command *attention,
                                               int64_t command, int64_t tile_queries) {
    const mpsx_view *q = &attention->q, *k = &attention->k, *v = &attention->v;
    int64_t sharing = q->shape[1] / k->shape[1], key_sets = q->shape[0] * k->shape[1];
    int64_t tiles = mpsx_divide_up(sharing * q->shape[2], tile_queries);
    int64_t section =
        tiles == 1 || tile_queries == FEW_QUERIES ? 1 : section_size(attention, key_sets);
    AttentionArguments arguments = {
        .q = mpsx_gpu_operand(q),
        .k = mpsx_gpu_operand(k),
        .v = mpsx_gpu_operand(v),
        .positions = mpsx_gpu_operand(&attention->positions),
        .mask = mpsx_gpu_operand(&attention->mask),
        .tables = mpsx_gpu_operand(&attention->tables),
        .out = mpsx_gpu_operand(&attention->out),
        .range = {0, mpsx_key_count(attention), command},
        .block_range = {0, k->shape[0], command},
        .block_size = mpsx_gpu_divisor(k->shape[2]),
        .groups = mpsx_round_up(key_sets, section) * tiles,
        .key_sets = key_sets,
        .queries = sharing * q->shape[2],
        .window = attention->window,
        .section = mpsx_gpu_divisor(section),
        .slices = mpsx_gpu_divisor(1),
        .query_tiles = mpsx_gpu_divisor(tiles),
        .key_heads = mpsx_gpu_divisor(k->shape[1]),
        .heads_per_key_head = mpsx_gpu_divisor(sharing),
        .key_size = (int32_t)k->shape[3],
        .value_size = (int32_t)v->shape[3],
        .record_length = 1 + (int32_t)mpsx_divide_up(v->shape[3], FLOAT_RUN),
        .causal = attention->causal,
        .q_is_wide = is_wide_tile(attention, q),
        .caches_are_wide = is_wide_tile(attention, k) && is_wide_tile(attention, v),
        .out_is_wide = is_wide_tile(attention, &attention->out),
        .scale = attention->scale,
        .softcap = attention->softcap,
    };
    copy_strides(arguments.q_strides, q);
    copy_strides(arguments.k_strides, k);
    copy_strides(arguments.v_strides, v);
    copy_strides(arguments.position_strides, &attention->positions);
    copy_strides(arguments.table_strides, &attention->tables);
    copy_strides(arguments.mask_strides, &attention->mask);
    copy_strides(arguments.out_strides, &attention->out);
    return arguments;
}

bool mpsx_gpu_fits_mma(const mpsx_attention_command *attention) {
    const mpsx_view *q = &attention->q, *k = &attention->k, *v = &attention->v;
    return mpsx_max(k->shape[3], v->shape[3]) <= MPSX_GPU_MAX_MMA_HEAD &&
           k->shape[0] <= MAX_MMA_ROWS &&
           mpsx_max(mpsx_key_count(attention), mpsx_view_size(q) / q->shape[3]) <= MAX_MMA_ROWS;
}

bool mpsx_gpu_has_plain_scores(const mpsx_attention_command *attention) {
    bool adds_mask = attention->mask.memory && attention->mask.dtype != MPSX_BOOL;
    return attention->scale > 0 && attention->scale < 0x1p127f && attention->softcap == 0 &&
           !adds_mask;
}

static bool is_usual_for_mma(const mpsx_attention_command *attention) {
    return mpsx_gpu_has_plain_scores(attention) && is_wide_tile(attention, &attention->q) &&
           is_wide_tile(attention, &attention->k) && is_wide_tile(attention, &attention->v) &&
           is_wide_tile(attention, &attention->out);
}

/* A tile that is mostly empty pays only on tensor cores, and only for many keys: the scalar kernel
 * starts sooner. */
static bool repays_tiles(const mpsx_gpu_target *target, const mpsx_attention_command *attention) {
    const mpsx_view *q = &attention->q, *k = &attention->k;
    int64_t queries = q->shape[1] / k->shape[1] * q->shape[2];
    int64_t keys = q->shape[0] * k->shape[1] * attention->window;
    bool is_short =
        queries <= FEW_QUERIES && k->shape[3] <= ATTENTION_BLOCK && keys <= MOST_SCALAR_KEYS;
    return queries >= TILE || (target->has_tensor_cores && !is_short);
}

typedef struct {
    mpsx_gpu_kernel_id kernel;
    int64_t queries, step; /* how many queries a threadgroup takes, and how many keys at a time */
} choice;

static choice choose_kernel(const mpsx_gpu_target *target,
                            const mpsx_attention_command *attention) {
    const mpsx_view *k = &attention->k, *v = &attention->v;
    int64_t size = mpsx_max(k->shape[3], v->shape[3]);
    if (!target->has_matrix_units || !mpsx_gpu_fits_mma(attention) ||
        !repays_tiles(target, attention)) {
        bool is_usual = size <= ATTENTION_BLOCK && mpsx_gpu_has_wide_rows(k, k->dtype) &&
                        mpsx_gpu_has_wide_rows(v, v->dtype);
        return (choice){is_usual ? KERNEL_ATTENTION : KERNEL_GENERAL_ATTENTION, FEW_QUERIES,
                        SIMD_LANES};
    }
    int kernel = KERNEL_ATTENTION_32_FLOAT32 + 2 * ((int)tile_dtype(attention) - FLOAT32) +
                 is_usual_for_mma(attention);
    for (int head = LEAST_MMA_HEAD; head < size; head *= 2) {
        kernel += KERNEL_ATTENTION_64_FLOAT32 - KERNEL_ATTENTION_32_FLOAT32;
    }
    return (choice){kernel, MANY_QUERIES, MMA_STEP};
}

/* Merging slices takes a launch, which two steps of keys do not repay. */
static int64_t count_slices(const mpsx_gpu_planner *planner, const AttentionArguments *arguments,
                            choice chosen) {
    int64_t steps = mpsx_divide_up(arguments->window, chosen.step);
    int64_t slices = mpsx_gpu_slices(planner, arguments->groups, steps, 1);
    if (chosen.queries > FEW_QUERIES) {
        int64_t resident = planner->target->multiprocessors * MMA_GROUPS_PER_MULTIPROCESSOR;
        /* A slice's record is as long as its queries, which must be few beside its keys. */
        int64_t least_steps = mpsx_min(arguments->queries, chosen.queries) > TILE ? 4 : 1;
        slices = mpsx_max(mpsx_min(resident / arguments->groups, steps / least_steps), 1);
    }
    return steps <= 2 ? 1 : mpsx_min(slices, ATTENTION_SLICES);
}

mpsx_status mpsx_gpu_plan_attention(mpsx_gpu_planner *planner,
                                    const mpsx_attention_command *attention) {
    choice chosen = choose_kernel(planner->target, attention);
    AttentionArguments arguments =
        mpsx_gpu_describe_attention(attention, planner->command, chosen.queries);
    int64_t slices = count_slices(planner, &arguments, chosen);
    arguments.slices = mpsx_gpu_divisor(slices);
    arguments.groups *= slices;

    int64_t queries = arguments.key_sets * arguments.queries;
    int64_t record_bytes = arguments.record_length * FLOAT_RUN * (int64_t)sizeof(float);
    mpsx_gpu_buffer out = mpsx_gpu_bind(&attention->out);
    mpsx_gpu_buffer first =
        slices == 1 ? out : mpsx_gpu_reserve(planner, queries * slices * record_bytes);
    MPSX_TRY(MPSX_GPU_LAUNCH(planner, chosen.kernel, arguments.groups, arguments, first,
                             mpsx_gpu_bind(&attention->q), mpsx_gpu_bind(&attention->k),
                             mpsx_gpu_bind(&attention->v), mpsx_gpu_bind(&attention->positions),
                             mpsx_gpu_bind(&attention->mask), mpsx_gpu_bind(&attention->tables),
                             MPSX_GPU_FAULT_BUFFER));
    if (slices == 1) {
        return MPSX_OK;
    }
    arguments.section = mpsx_gpu_divisor(1);
    arguments.query_tiles = mpsx_gpu_divisor(arguments.queries);
    arguments.value_blocks =
        mpsx_gpu_divisor(mpsx_divide_up(arguments.value_size, ATTENTION_BLOCK));
    arguments.groups = queries * arguments.value_blocks.value;
    return MPSX_GPU_LAUNCH(planner, KERNEL_ATTENTION_FINISH, arguments.groups, arguments, out,
                           first);
}
