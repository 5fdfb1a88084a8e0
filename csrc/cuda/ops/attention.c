/* Launches kernels/attention.cu. */
#include "cuda/ops/attention.h"

#include <stdio.h>

#include "gpu/ops/attention.h"

#define QUERIES 128
#define THREADS 384
#define PANEL_COLUMNS 64
#define MOST_SLOTS 6
#define TILE_BYTES (224 << 10)
#define BARRIER_BYTES 128

typedef union {
    struct {
        uint32_t dtype : 4, mask_dtype : 4, panels : 3, has_softcap : 1, has_plain_scores : 1;
        uint32_t unused : 19;
    };
    uint32_t bits;
} variant;

typedef struct {
    int head, keys, slots, shared_bytes;
} blocking;

static blocking blocking_of(variant choice) {
    int head = choice.panels * PANEL_COLUMNS, keys = head <= 128 ? 128 : 64;
    int query_bytes = QUERIES * head * 2, slot_bytes = keys * head * 2;
    int slots = (int)mpsx_min((TILE_BYTES - query_bytes) / slot_bytes, MOST_SLOTS);
    return (blocking){head, keys, slots, query_bytes + slots * slot_bytes + BARRIER_BYTES};
}

static void describe(uint32_t bits, mpsx_cuda_source *source) {
    variant choice = {.bits = bits};
    blocking blocks = blocking_of(choice);
    snprintf(source->name, sizeof source->name, "cuda_attention_wgmma_%s_%d",
             choice.dtype == MPSX_FLOAT16 ? "f16" : "bf16", blocks.head);
    snprintf(source->defines, sizeof source->defines,
             "#define TILE_DTYPE %d\n#define HEAD %d\n#define QUERIES %d\n#define KEYS %d\n"
             "#define SLOTS %d\n#define MASK_DTYPE %d\n#define HAS_SOFTCAP %d\n"
             "#define HAS_PLAIN_SCORES %d\n",
             choice.dtype, blocks.head, QUERIES, blocks.keys, blocks.slots, choice.mask_dtype,
             choice.has_softcap, choice.has_plain_scores);
    source->entry_point = "attention";
    source->file = "cuda/kernels/attention.cu";
}

static bool example(int32_t index, int architecture, uint32_t *bits) {
    variant choice = {
        .dtype = index % 2 ? MPSX_BFLOAT16 : MPSX_FLOAT16,
        .mask_dtype = index == 0   ? MPSX_BOOL
                      : index == 2 ? MPSX_FLOAT16
                                   : 0,
        .panels = index + 1,
        .has_softcap = index == 3,
        .has_plain_scores = index < 2,
    };
    *bits = choice.bits;
    return architecture == MPSX_CUDA_HOPPER && index < MPSX_GPU_MAX_MMA_HEAD / PANEL_COLUMNS;
}

const mpsx_cuda_kernel mpsx_cuda_attention_kernel = {describe, example};

bool mpsx_cuda_fits_warp_groups(const mpsx_cuda_device *device,
                                const mpsx_attention_command *command) {
    if (device->architecture != MPSX_CUDA_HOPPER) {
        return false;
    }
    AttentionArguments arguments = mpsx_gpu_describe_attention(command, 0, QUERIES);
    int64_t size = mpsx_max(arguments.key_size, arguments.value_size);
    bool can_run = command->out.dtype != MPSX_FLOAT32 && arguments.q_is_wide &&
                   arguments.caches_are_wide && arguments.out_is_wide && mpsx_gpu_fits_mma(command);
    /* The portable kernel has smaller tiles, and can cut few of them into slices. */
    return can_run && size > PANEL_COLUMNS / 2 && arguments.queries > QUERIES / 2 &&
           arguments.groups >= device->multiprocessors / 2;
}

static char *memory_of(const mpsx_view *view) {
    return view->memory ? view->memory->address : NULL;
}

mpsx_status mpsx_cuda_add_attention(mpsx_cuda_steps *steps, const mpsx_attention_command *command) {
    AttentionArguments arguments = mpsx_gpu_describe_attention(command, steps->command, QUERIES);
    int64_t size = mpsx_max(arguments.key_size, arguments.value_size);
    variant choice = {
        .dtype = command->out.dtype,
        .mask_dtype = arguments.mask.dtype,
        .panels = mpsx_divide_up(size, PANEL_COLUMNS),
        .has_softcap = command->softcap != 0,
        .has_plain_scores = mpsx_gpu_has_plain_scores(command),
    };

    char *buffers[] = {memory_of(&command->out),       memory_of(&command->q),
                       memory_of(&command->k),         memory_of(&command->v),
                       memory_of(&command->positions), memory_of(&command->mask),
                       steps->stream->fault->address};
    mpsx_cuda_parameter parameters[1 + MPSX_COUNT_OF(buffers)] = {{&arguments, sizeof arguments}};
    for (size_t index = 0; index < MPSX_COUNT_OF(buffers); index++) {
        parameters[1 + index] = (mpsx_cuda_parameter){&buffers[index], sizeof buffers[index]};
    }
    mpsx_cuda_step step = {
        .grid = {(uint32_t)mpsx_min(arguments.groups, steps->device->multiprocessors), 1, 1},
        .block = {THREADS, 1, 1},
        .shared_bytes = (uint32_t)blocking_of(choice).shared_bytes,
    };
    mpsx_cuda_recipe kernel = {.own = &mpsx_cuda_attention_kernel, .variant = choice.bits};
    return mpsx_cuda_add_launch(steps, kernel, &step, parameters, MPSX_COUNT_OF(parameters));
}
