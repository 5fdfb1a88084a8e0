/* Plans sorting and searching. A sort orders tiles and then merges them, and drops on the way
 * whatever can no longer be among the results. Long rows take a radix sort instead. */
#include "gpu/base/layout.h"
#include "gpu/kernels/ordered/arguments.h"
#include "gpu/ops/ops.h"

#define MOST_MERGES 11

typedef struct {
    mpsx_gpu_planner *planner;
    const mpsx_sort_command *command;
    SortArguments arguments;
    bool is_wide;
    int64_t entry_bytes, per_thread, tile;
    mpsx_gpu_buffer entries, spare;
    int32_t reserved;       /* of those two */
    mpsx_gpu_buffer totals; /* of a radix sort's digits */
} sorter;

static mpsx_status launch(sorter *self, mpsx_gpu_kernel_id narrow, int64_t groups) {
    SortArguments *arguments = &self->arguments;
    mpsx_gpu_buffer out = self->spare;
    if (arguments->is_last) {
        out = mpsx_gpu_bind(&self->command->out);
    } else if (self->reserved < 2) {
        self->reserved++;
        /* No launch leaves more entries than the one before. */
        out = mpsx_gpu_reserve(self->planner,
                               arguments->rows * arguments->new_length * self->entry_bytes);
    }
    mpsx_gpu_buffer buffers[] = {out, mpsx_gpu_bind(&self->command->source), self->entries,
                                 self->totals};
    MPSX_TRY(mpsx_gpu_launch(self->planner, narrow + self->is_wide, groups, arguments,
                             sizeof *arguments, buffers, narrow == KERNEL_PLACE_DIGITS ? 4 : 3));
    self->spare = self->entries;
    self->entries = out;
    arguments->is_first = false;
    arguments->length = arguments->new_length;
    return MPSX_OK;
}

static mpsx_status sort_tiles(sorter *self, int64_t kept) {
    SortArguments *arguments = &self->arguments;
    int64_t threads = mpsx_divide_up(mpsx_min(arguments->length, self->tile), self->per_thread);
    arguments->tiles = mpsx_gpu_divisor(mpsx_divide_up(arguments->length, self->tile));
    arguments->team_shift = mpsx_gpu_log2_up(threads);
    arguments->list_shift = mpsx_gpu_log2_up(mpsx_divide_up(kept, self->per_thread));
    arguments->kept = (int32_t)kept;
    arguments->new_length = arguments->tiles.value * kept;
    arguments->is_last = arguments->tiles.value == 1;
    return launch(
        self, KERNEL_SORT_TILES,
        mpsx_gpu_groups_for(arguments->rows * arguments->tiles.value << arguments->team_shift));
}

static mpsx_status merge_runs(sorter *self) {
    SortArguments *arguments = &self->arguments;
    int64_t both = 2 * arguments->run,
            new_run = mpsx_min(both, mpsx_round_up(arguments->count, self->tile));
    arguments->new_length =
        arguments->length / both * new_run + mpsx_min(arguments->length % both, new_run);
    arguments->tiles = mpsx_gpu_divisor(arguments->new_length / self->tile);
    arguments->run_tiles = mpsx_gpu_divisor(new_run / self->tile);
    arguments->is_last = arguments->length <= both;
    MPSX_TRY(launch(self, KERNEL_MERGE_RUNS, arguments->rows * arguments->tiles.value));
    arguments->run = new_run;
    return MPSX_OK;
}

/* A pass for each byte of the keys, the lowest first. */
static mpsx_status sort_by_digits(sorter *self, int32_t passes) {
    SortArguments *arguments = &self->arguments;
    arguments->tiles = mpsx_gpu_divisor(mpsx_divide_up(arguments->length, self->tile));
    arguments->new_length = arguments->length;
    int64_t groups = arguments->rows * arguments->tiles.value;
    int64_t shape[] = {arguments->rows, GROUP_THREADS * arguments->tiles.value};
    int64_t strides[] = {shape[1], 1}, bytes = shape[0] * shape[1] * (int64_t)sizeof(uint32_t);
    mpsx_gpu_buffer counts = mpsx_gpu_reserve(self->planner, bytes), unused = {0};
    self->totals = mpsx_gpu_reserve(self->planner, bytes);
    mpsx_scan_command add_up = {
        .source = {counts.memory, counts.offset, MPSX_UINT32, 2, shape, strides},
        .out = {self->totals.memory, self->totals.offset, MPSX_UINT32, 2, shape, strides},
    };
    for (int32_t pass = 0; pass < passes; pass++) {
        arguments->digit_shift = 8 * pass;
        arguments->is_last = pass == passes - 1;
        MPSX_TRY(MPSX_GPU_LAUNCH(self->planner, KERNEL_COUNT_DIGITS + self->is_wide, groups,
                                 *arguments, counts, mpsx_gpu_bind(&self->command->source),
                                 self->entries, unused));
        MPSX_TRY(mpsx_gpu_plan_scan(self->planner, &add_up));
        MPSX_TRY(launch(self, KERNEL_PLACE_DIGITS, groups));
    }
    return MPSX_OK;
}

mpsx_status mpsx_gpu_plan_sort(mpsx_gpu_planner *planner, const mpsx_sort_command *sort) {
    const mpsx_view *source = &sort->source, *out = &sort->out;
    int32_t last = source->rank - 1;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, source->strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(last, source->shape, strides, 1);
    sorter self = {planner, sort, .is_wide = mpsx_bits(source->dtype) == 64};
    self.entry_bytes = self.is_wide ? 16 : 8;
    self.per_thread = SORT_BYTES_PER_THREAD / self.entry_bytes;
    self.tile = GROUP_THREADS * self.per_thread;
    self.arguments = (SortArguments){
        .out = mpsx_gpu_operand(out),
        .source = mpsx_gpu_operand(source),
        .out_stride = out->strides[last],
        .source_stride = source->strides[last],
        .rows = mpsx_gpu_positions(&axes),
        .count = out->shape[last],
        .length = source->shape[last],
        .descending = sort->descending,
        .gives_indices = sort->gives_indices,
        .is_first = true,
        .run = self.tile,
        .walk = mpsx_gpu_walk(&axes),
    };
    int64_t count = self.arguments.count;
    /* A merge sort has a pass for each doubling of a tile, and two of those cost about one here. */
    int32_t passes = mpsx_item_size(source->dtype);
    if (mpsx_gpu_log2_up(mpsx_divide_up(count, self.tile)) >=
        mpsx_min(2 * passes + 1, MOST_MERGES)) {
        return sort_by_digits(&self, passes);
    }
    /* Where tiles leave few entries, those are sorted as tiles again. */
    bool keeps_few = 4 * count <= self.tile || source->shape[last] <= self.tile;
    MPSX_TRY(sort_tiles(&self, keeps_few ? count : self.tile));
    while (!self.arguments.is_last) {
        MPSX_TRY(keeps_few ? sort_tiles(&self, count) : merge_runs(&self));
    }
    return MPSX_OK;
}

mpsx_status mpsx_gpu_plan_search(mpsx_gpu_planner *planner, const mpsx_search_command *search) {
    const mpsx_view *out = &search->out;
    const int64_t *strides[WALK_ARRAYS] = {out->strides, search->values.strides};
    mpsx_gpu_axes axes = mpsx_gpu_axes_of(out->rank, out->shape, strides, 0);
    SearchArguments arguments = {
        .out = mpsx_gpu_operand(out),
        .values = mpsx_gpu_operand(&search->values),
        .sorted = mpsx_gpu_operand(&search->sorted),
        .length = search->sorted.shape[0],
        .stride = search->sorted.strides[0],
        .count = mpsx_view_size(out),
        .counts_equal = search->counts_equal,
        .walk = mpsx_gpu_walk(&axes),
    };
    return MPSX_GPU_LAUNCH(planner, KERNEL_SEARCH_SORTED, mpsx_gpu_groups_for(arguments.count),
                           arguments, mpsx_gpu_bind(out), mpsx_gpu_bind(&search->values),
                           mpsx_gpu_bind(&search->sorted));
}
