#include "core/tracing/trace.h"

#include <stdlib.h>

#include "core/base/system.h"
#include "core/ir/ir.h"
#include "core/tracing/sharing.h"
#include "core/tracing/traced.h"

/* A folded result is kept for each traced shape, so only small ones are worth it. */
#define LARGEST_FOLDED_SIZE 4096

/* Placeholders get addresses that no real memory has, so that overlaps among them can be told. */
#define FIRST_ADDRESS (UINT64_C(1) << 61)
#define LAST_ADDRESS (UINT64_C(1) << 62)

typedef struct {
    mpsx_tracer tracer;
    mpsx_graph graph;
    uint64_t next_address;
    mpsx_kernel *identity;
} trace;

static trace *current(void) {
    return (trace *)mpsx_current_tracer;
}

static mpsx_status make_placeholder(mpsx_memory *memory, int64_t size, int64_t first_element) {
    trace *self = current();
    uint64_t first = (uint64_t)mpsx_round_up((int64_t)self->next_address + first_element,
                                             MPSX_TEMPORARY_ALIGNMENT);
    if (first > LAST_ADDRESS) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a trace's arrays are over the limit of 2^61 bytes");
    }
    memory->is_placeholder = true;
    memory->address = (char *)(uintptr_t)(first - (uint64_t)first_element);
    memory->size = size;
    memory->state = NULL;
    self->next_address = first + (uint64_t)size + 1;
    return MPSX_OK;
}

/* Makes a placeholder of `size` bytes for a layout that has no memory yet. */
static mpsx_status add_slot(mpsx_device *device, mpsx_layout *layout, int64_t size,
                            int64_t odd_row_length, mpsx_slot_kind kind, mpsx_array **array) {
    mpsx_graph *graph = &current()->graph;
    if (!mpsx_vector_reserve(&graph->slots, sizeof(mpsx_slot))) {
        return mpsx_fail_host_memory();
    }
    MPSX_TRY(mpsx_memory_allocate(device, 0, false, &layout->memory));
    int64_t number = mpsx_slot_count(graph);
    layout->memory->trace_id = graph->id;
    layout->memory->slot = number;
    layout->memory->odd_row_length = odd_row_length;
    mpsx_status status = make_placeholder(layout->memory, size, layout->offset);
    if (status == MPSX_OK) {
        status = mpsx_array_create(layout, array);
    }
    mpsx_memory_release(layout->memory);
    MPSX_TRY(status);
    mpsx_array_retain(*array);
    *(mpsx_slot *)mpsx_vector_append(&graph->slots, sizeof(mpsx_slot)) =
        (mpsx_slot){*array, kind, .same_as = number, .alignment = 1};
    return MPSX_OK;
}

/* The array is borrowed from its slot. */
static mpsx_status add_new_slot(mpsx_device *device, const mpsx_view *like, mpsx_slot_kind kind,
                                mpsx_array **array) {
    mpsx_descriptor descriptor = {.dtype = like->dtype};
    mpsx_append_axes(&descriptor, like->rank, like->shape);
    mpsx_layout layout;
    int64_t size = mpsx_layout_new(&layout, like->dtype, like->rank, like->shape);
    MPSX_TRY(add_slot(device, &layout, size, mpsx_odd_row_length(&descriptor), kind, array));
    mpsx_array_release(*array);
    return MPSX_OK;
}

static mpsx_slot *slot_of(const mpsx_array *array) {
    return mpsx_slot_of(&current()->graph, array->view.memory);
}

/* Gives bytes to a temporary that no recorded call has used. */
static mpsx_status make_constant(const mpsx_array *array, bool zeroed) {
    mpsx_memory *memory = array->view.memory;
    if (memory->is_placeholder) {
        int64_t size = memory->size;
        mpsx_status status = size > 0 ? mpsx_memory_provide(memory, size, zeroed) : MPSX_OK;
        memory->size = size;
        MPSX_TRY(status);
        memory->is_placeholder = false;
        slot_of(array)->kind = MPSX_SLOT_CONSTANT;
    }
    return MPSX_OK;
}

static bool is_untouched(const mpsx_array *array) {
    const mpsx_slot *slot = slot_of(array);
    return slot != NULL && slot->kind >= MPSX_SLOT_TEMPORARY && slot->uses == 0;
}

static bool is_constant(const mpsx_array *array) {
    const mpsx_slot *slot = slot_of(array);
    return slot != NULL && slot->kind == MPSX_SLOT_CONSTANT;
}

/* A constant that is about to be written becomes a temporary, which each call starts by copying a
 * new constant to. That takes over its bytes. */
static mpsx_status make_writable(const mpsx_array *array) {
    trace *self = current();
    mpsx_array *whole = slot_of(array)->whole, *saved;
    MPSX_TRY(add_new_slot(whole->device, &whole->view, MPSX_SLOT_CONSTANT, &saved));
    mpsx_memory *from = whole->view.memory, *to = saved->view.memory;
    char *made_up = to->address;
    MPSX_TRY(mpsx_graph_keep_call(&self->graph, &self->graph.first_calls,
                                  &(mpsx_call){self->identity, &saved, 1, .out = whole}));
    to->address = from->address;
    to->state = from->state;
    to->is_placeholder = false;
    from->address = made_up;
    from->state = NULL;
    from->is_placeholder = true;
    slot_of(whole)->kind = MPSX_SLOT_TEMPORARY;
    slot_of(whole)->writes++;
    return MPSX_OK;
}

static mpsx_status note_use(const mpsx_array *array) {
    mpsx_graph *graph = &current()->graph;
    MPSX_TRY(mpsx_check_not_escaped(array->view.memory));
    graph->device = graph->device != NULL ? graph->device : array->device;
    if (array->device != graph->device) {
        return mpsx_fail(
            MPSX_ERROR_VALUE,
            "a compiled function works on one device, and this one has arrays on %s and %s",
            graph->device->id, array->device->id);
    }
    mpsx_slot *slot = slot_of(array);
    if (slot != NULL) {
        slot->uses++;
        slot->alignment = (int32_t)mpsx_max(slot->alignment, mpsx_item_size(array->view.dtype));
    }
    return MPSX_OK;
}

static mpsx_status record(const mpsx_call *call) {
    mpsx_graph *graph = &current()->graph;
    const mpsx_memory *written = call->out->view.memory;
    if (mpsx_traced_of(call->kernel) != NULL) {
        return mpsx_fail(MPSX_ERROR_MISUSE,
                         "a compiled function cannot encode another; call it instead");
    }
    if (written->is_loan && written->trace_id == graph->id) {
        return mpsx_fail(
            MPSX_ERROR_MISUSE,
            "a compiled function cannot tell whether memory that it shares with another library "
            "is new in each call, so it does not write there; call asarray outside the function, "
            "or pass it copy=True");
    }
    if (graph->calls.size / sizeof *call == MPSX_MAX_COMMANDS) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a trace has a limit of %d commands", MPSX_MAX_COMMANDS);
    }
    for (int32_t i = 0; i < mpsx_read_count(call); i++) {
        MPSX_TRY(note_use(mpsx_read_array(call, i)));
    }
    MPSX_TRY(note_use(call->out));
    MPSX_TRY(is_constant(call->out) && written->size > 0 ? make_writable(call->out) : MPSX_OK);
    if (slot_of(call->out) != NULL) {
        slot_of(call->out)->writes++;
    }
    return mpsx_graph_keep_call(graph, &graph->calls, call);
}

static bool folds(const mpsx_call *call) {
    bool is_foldable = is_untouched(call->out) &&
                       call->out->view.memory->size <= LARGEST_FOLDED_SIZE &&
                       !call->kernel->type->updates_out && call->kernel->type->expand == NULL;
    for (int32_t i = 0; is_foldable && i < mpsx_read_count(call); i++) {
        is_foldable = is_constant(mpsx_read_array(call, i));
    }
    return is_foldable;
}

mpsx_status mpsx_trace_calls(const mpsx_call *calls, int64_t count, bool *runs_now) {
    *runs_now = true;
    for (int64_t i = 0; i < count && *runs_now; i++) {
        *runs_now = folds(&calls[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        MPSX_TRY(*runs_now ? make_constant(calls[i].out, false) : record(&calls[i]));
    }
    return MPSX_OK;
}

static mpsx_status record_copy(mpsx_array *source, mpsx_array *out) {
    return record(&(mpsx_call){current()->identity, &source, 1, .out = out});
}

static mpsx_status record_zeros(mpsx_array *out) {
    mpsx_array *zero, *zeros;
    MPSX_TRY(add_new_slot(out->device, &(mpsx_view){.dtype = mpsx_unpacked_dtype(out->view.dtype)},
                          MPSX_SLOT_TEMPORARY, &zero));
    MPSX_TRY(make_constant(zero, true));
    MPSX_TRY(mpsx_array_view(zero, out->view.rank, out->view.shape, (int64_t[MPSX_MAX_RANK]){0}, 0,
                             &zeros));
    mpsx_status status = record_copy(zeros, out);
    mpsx_array_release(zeros);
    return status;
}

static mpsx_status make_array(mpsx_device *device, const mpsx_descriptor *descriptor, bool zeroed,
                              mpsx_array **result) {
    mpsx_view like = {
        .dtype = descriptor->dtype, .rank = descriptor->rank, .shape = descriptor->shape};
    mpsx_array *array;
    MPSX_TRY(add_new_slot(device, &like, MPSX_SLOT_TEMPORARY, &array));
    if (zeroed) {
        MPSX_TRY(array->view.memory->size <= LARGEST_FOLDED_SIZE ? make_constant(array, true)
                                                                 : record_zeros(array));
    }
    mpsx_array_retain(array);
    *result = array;
    return MPSX_OK;
}

mpsx_status mpsx_trace_check_read(const mpsx_array *array) {
    const mpsx_memory *memory = array->view.memory;
    MPSX_TRY(mpsx_check_has_bytes(memory));
    return memory->trace_id == current()->graph.id ? MPSX_OK : mpsx_fail_traced_read();
}

mpsx_status mpsx_trace_redirect_write(mpsx_array *array, mpsx_array **target) {
    mpsx_array *written = array;
    if (!is_untouched(array)) {
        MPSX_TRY(add_new_slot(array->device, &array->view, MPSX_SLOT_TEMPORARY, &written));
    }
    MPSX_TRY(make_constant(written, false));
    MPSX_TRY(written != array ? record_copy(written, array) : MPSX_OK);
    mpsx_array_retain(written);
    *target = written;
    return MPSX_OK;
}

mpsx_status mpsx_trace_begin(void) {
    static _Atomic uint64_t last_id;
    if (current() != NULL) {
        return mpsx_fail(MPSX_ERROR_MISUSE, "this thread is tracing a function already");
    }
    trace *self = calloc(1, sizeof *self);
    mpsx_status status =
        self != NULL ? mpsx_kernel_identity(&self->identity) : mpsx_fail_host_memory();
    if (status != MPSX_OK) {
        free(self);
        return status;
    }
    self->graph.id = atomic_fetch_add(&last_id, 1) + 1;
    self->tracer = (mpsx_tracer){self->graph.id, make_array};
    self->next_address = FIRST_ADDRESS;
    mpsx_current_tracer = &self->tracer;
    return MPSX_OK;
}

bool mpsx_is_tracing(void) {
    return current() != NULL;
}

static mpsx_status require_trace(void) {
    return current() != NULL ? MPSX_OK : mpsx_fail(MPSX_ERROR_MISUSE, "this thread is not tracing");
}

mpsx_status mpsx_trace_add_argument(const mpsx_array *like, mpsx_array **placeholder) {
    MPSX_REQUIRE(like);
    MPSX_REQUIRE(placeholder);
    MPSX_TRY(require_trace());
    MPSX_TRY(note_use(like));
    mpsx_layout layout;
    mpsx_layout_load(&layout, &like->view);
    int64_t start, end;
    MPSX_TRY(mpsx_measure_span(&layout, &start, &end));
    layout.offset = -start;
    int64_t odd_row_length =
        like->view.offset == layout.offset ? like->view.memory->odd_row_length : 0;
    return add_slot(like->device, &layout, end - start, odd_row_length, MPSX_SLOT_ARGUMENT,
                    placeholder);
}

void mpsx_trace_discard(void) {
    trace *self = current();
    mpsx_current_tracer = NULL;
    if (self != NULL) {
        mpsx_graph_free(&self->graph);
        mpsx_kernel_release(self->identity);
        free(self);
    }
}

static mpsx_status finish(mpsx_array *const *results, int32_t result_count, mpsx_kernel *sibling,
                          mpsx_kernel **kernel) {
    mpsx_graph *graph = &current()->graph;
    MPSX_REQUIRE(results);
    MPSX_REQUIRE(kernel);
    if (result_count < 1) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a trace needs a result, which may be an empty array");
    }
    for (int32_t i = 0; i < result_count; i++) {
        MPSX_REQUIRE(results[i]);
        MPSX_TRY(note_use(results[i]));
        MPSX_TRY(add_new_slot(graph->device, &results[i]->view, MPSX_SLOT_RESULT,
                              &(mpsx_array *){NULL}));
    }
    MPSX_TRY(mpsx_share_common_calls(graph));
    MPSX_TRY(mpsx_traced_create(graph, results, result_count, sibling, kernel));
    *graph = (mpsx_graph){0};
    return MPSX_OK;
}

mpsx_status mpsx_trace_end(mpsx_array *const *results, int32_t result_count, mpsx_kernel *sibling,
                           mpsx_kernel **kernel) {
    MPSX_TRY(require_trace());
    mpsx_status status = finish(results, result_count, sibling, kernel);
    mpsx_trace_discard();
    return status;
}
