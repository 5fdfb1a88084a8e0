/* Launches Hopper's kernels: kernels/attention.cu for many queries, and kernels/few_queries.cu. */
#include "cuda/ops/attention.h"

#include <stdio.h>

#include "gpu/base/layout.h"
#include "gpu/ops/attention.h"

#define QUERIES 128
#define THREADS 384
#define PANEL_COLUMNS 64
#define MOST_SLOTS 6
#define TILE_BYTES (224 << 10)
#define BARRIER_BYTES 128
#define SECTION_ROUNDS 8
#define SHARING_TILES 4

/* For few queries. */
#define WIDEST_FOR_FEW 128
#define WARP_STAGES 3
#define LARGEST_CLUSTER 8
#define PARTIAL_BYTES 32
/* Clusters stream more slowly than the portable kernel's blocks, which cover the whole GPU. Up to
 * this many bytes of keys and values for each block, the launch that they save makes up for it. */
#define MOST_BLOCK_BYTES (256 << 10)

typedef union {
    struct {
        uint32_t dtype : 4, mask_dtype : 4, panels : 3, has_softcap : 1, has_plain_scores : 1;
        uint32_t cluster : 4, warps : 4; /* both 0 for many queries */
        uint32_t table_dtype : 4, unused : 7;
    };
    uint32_t bits;
} variant;

typedef struct {
    int head, keys, slots, shared_bytes;
} blocking;

static blocking blocking_of(variant choice) {
    int head = choice.panels * PANEL_COLUMNS;
    if (choice.cluster) {
        int keys = TILE * WIDEST_FOR_FEW / head, stage_bytes = 2 * keys * (2 * head + 16);
        int inbox_bytes = choice.cluster > 1 ? (1 + TILE * head / FLOAT_RUN) * PARTIAL_BYTES : 0;
        return (blocking){head, keys, WARP_STAGES,
                          choice.warps * WARP_STAGES * stage_bytes + inbox_bytes};
    }
    int keys = head <= 128 ? 128 : 64;
    int query_bytes = QUERIES * head * 2, slot_bytes = keys * head * 2;
    int slots = (int)mpsx_min((TILE_BYTES - query_bytes) / slot_bytes, MOST_SLOTS);
    return (blocking){head, keys, slots, query_bytes + slots * slot_bytes + BARRIER_BYTES};
}

static void describe(uint32_t bits, mpsx_cuda_source *source) {
    variant choice = {.bits = bits};
    blocking blocks = blocking_of(choice);
    snprintf(source->name, sizeof source->name, "cuda_attention_%s_%s_%d",
             choice.cluster ? "few" : "wgmma", choice.dtype == MPSX_FLOAT16 ? "f16" : "bf16",
             blocks.head);
    snprintf(source->defines, sizeof source->defines,
             "#define TILE_DTYPE %d\n#define HEAD %d\n#define QUERIES %d\n#define KEYS %d\n"
             "#define SLOTS %d\n#define MASK_DTYPE %d\n#define HAS_SOFTCAP %d\n"
             "#define HAS_PLAIN_SCORES %d\n#define CLUSTER %d\n#define WARPS %d\n"
             "#define TABLE_DTYPE %d\n",
             choice.dtype, blocks.head, QUERIES, blocks.keys, blocks.slots, choice.mask_dtype,
             choice.has_softcap, choice.has_plain_scores, choice.cluster, choice.warps,
             choice.table_dtype);
    source->entry_point = "attention";
    source->file = choice.cluster ? "cuda/kernels/few_queries.cu" : "cuda/kernels/attention.cu";
}

static bool example(int32_t index, int architecture, uint32_t *bits) {
    static const variant examples[] = {
        {{MPSX_FLOAT16, MPSX_BOOL, .panels = 1, .has_plain_scores = true}},
        {{MPSX_BFLOAT16, .panels = 2, .has_plain_scores = true, .table_dtype = MPSX_INT32}},
        {{MPSX_FLOAT16, MPSX_FLOAT16, .panels = 3}},
        {{MPSX_BFLOAT16, .panels = 4, .has_softcap = true}},
        {{MPSX_FLOAT16, MPSX_BOOL, .panels = 1, .cluster = 1, .warps = 4,
          .table_dtype = MPSX_INT64}},
        {{MPSX_BFLOAT16, .panels = 2, .has_plain_scores = true, .cluster = 8, .warps = 8}},
    };
    *bits = examples[index % MPSX_COUNT_OF(examples)].bits;
    return architecture == MPSX_CUDA_HOPPER && index < (int32_t)MPSX_COUNT_OF(examples);
}

const mpsx_cuda_kernel mpsx_cuda_attention_kernel = {describe, example};

/* A cluster grows while each of its warps has keys, and all clusters can surely run at once. Each
 * needs neighbouring multiprocessors, so some of those are left over. */
static bool choose_cluster(const mpsx_cuda_device *device, const AttentionArguments *arguments,
                           variant *choice) {
    choice->cluster = 1;
    choice->warps = arguments->key_sets <= device->multiprocessors ? 8 : 4;
    int64_t step = choice->warps * blocking_of(*choice).keys;
    while (choice->cluster < LARGEST_CLUSTER && 2 * choice->cluster * step <= arguments->window &&
           2 * choice->cluster * arguments->key_sets <= device->multiprocessors * 3 / 4) {
        choice->cluster *= 2;
    }
    /* With positions, the keys are a cache, which is half full on average. */
    int64_t keys = mpsx_min(arguments->window, arguments->range.length /
                                                   (arguments->positions.dtype == ABSENT ? 1 : 2));
    return keys * (arguments->key_size + arguments->value_size) * 2 <=
           choice->cluster * MOST_BLOCK_BYTES;
}

static bool choose_variant(const mpsx_cuda_device *device, const mpsx_attention_command *command,
                           const AttentionArguments *arguments, variant *choice) {
    int64_t size = mpsx_max(arguments->key_size, arguments->value_size);
    bool can_run = command->out.dtype != MPSX_FLOAT32 && arguments->q_is_wide &&
                   arguments->caches_are_wide && arguments->out_is_wide &&
                   mpsx_gpu_fits_mma(command);
    *choice = (variant){
        .dtype = command->out.dtype,
        .mask_dtype = arguments->mask.dtype,
        .table_dtype = arguments->tables.dtype,
        .panels = mpsx_divide_up(size, PANEL_COLUMNS),
        .has_softcap = command->softcap != 0,
        .has_plain_scores = mpsx_gpu_has_plain_scores(command),
    };
    /* The portable kernel has smaller tiles, and can cut few of them into slices. */
    if (!can_run || size <= PANEL_COLUMNS / 2) {
        return false;
    }
    if (arguments->queries <= TILE) {
        return size <= WIDEST_FOR_FEW && choose_cluster(device, arguments, choice);
    }
    return arguments->queries > QUERIES / 2 && arguments->groups >= device->multiprocessors / 2;
}

bool mpsx_cuda_has_attention_kernel(const mpsx_cuda_device *device,
                                    const mpsx_attention_command *command) {
    if (device->architecture != MPSX_CUDA_HOPPER) {
        return false;
    }
    AttentionArguments arguments = mpsx_gpu_describe_attention(command, 0, QUERIES);
    variant choice;
    return choose_variant(device, command, &arguments, &choice);
}

/* Blocks take tiles in a fixed order. Where their lengths differ, that is even only if a section
 * lasts many rounds. Enough tiles of each key set must still run together, to share its keys. */
static void choose_section(const mpsx_cuda_device *device, AttentionArguments *arguments) {
    int64_t tiles = arguments->query_tiles.value, blocks = device->multiprocessors;
    int64_t least = mpsx_min(mpsx_divide_up(SECTION_ROUNDS * blocks, tiles),
                             mpsx_divide_up(blocks, SHARING_TILES));
    int64_t section = arguments->section.value;
    if (!arguments->causal && arguments->positions.dtype == ABSENT) {
        section = 1;
    } else if (section < least) {
        section = mpsx_divide_up(arguments->key_sets, mpsx_max(arguments->key_sets / least, 1));
    }
    arguments->section = mpsx_gpu_divisor(section);
    arguments->groups = mpsx_round_up(arguments->key_sets, section) * tiles;
}

static char *memory_of(const mpsx_view *view) {
    return view->memory ? view->memory->address : NULL;
}

mpsx_status mpsx_cuda_add_attention(mpsx_cuda_steps *steps, const mpsx_attention_command *command) {
    AttentionArguments arguments = mpsx_gpu_describe_attention(command, steps->command, QUERIES);
    variant choice;
    choose_variant(steps->device, command, &arguments, &choice);
    int64_t blocks = arguments.key_sets * choice.cluster;
    if (choice.cluster) {
        arguments.slices = mpsx_gpu_divisor(choice.warps);
    } else {
        choose_section(steps->device, &arguments);
        blocks = mpsx_min(arguments.groups, steps->device->multiprocessors);
    }

    char *buffers[] = {memory_of(&command->out),       memory_of(&command->q),
                       memory_of(&command->k),         memory_of(&command->v),
                       memory_of(&command->positions), memory_of(&command->mask),
                       memory_of(&command->tables),    steps->stream->fault->address};
    mpsx_cuda_parameter parameters[1 + MPSX_COUNT_OF(buffers)] = {{&arguments, sizeof arguments}};
    for (size_t index = 0; index < MPSX_COUNT_OF(buffers); index++) {
        parameters[1 + index] = (mpsx_cuda_parameter){&buffers[index], sizeof buffers[index]};
    }
    mpsx_cuda_step step = {
        .grid = {(uint32_t)blocks, 1, 1},
        .block = {choice.cluster ? choice.warps * SIMD_LANES : THREADS, 1, 1},
        .shared_bytes = (uint32_t)blocking_of(choice).shared_bytes,
    };
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_attention_kernel, .variant = choice.bits};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, MPSX_COUNT_OF(parameters));
}
