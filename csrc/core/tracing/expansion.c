#include "core/tracing/expansion.h"

#include "core/array/overlap.h"
#include "core/ir/passes.h"
#include "core/ops/common/lowering.h"

/* With more pairs of arrays than this, they are taken to overlap, which costs only copies. */
#define MOST_COMPARED_PAIRS (1 << 22)

static bool overlap(const mpsx_array *a, const mpsx_array *b) {
    return mpsx_memories_meet(a->view.memory, b->view.memory) &&
           mpsx_views_overlap(&a->view, &b->view);
}

bool mpsx_has_aliases(const mpsx_call *call) {
    const mpsx_kernel *kernel = call->kernel;
    int32_t written_count = mpsx_written_count(call);
    if ((int64_t)written_count * (call->source_count + kernel->bound_count) > MOST_COMPARED_PAIRS) {
        return true;
    }
    for (int32_t i = 0; i < written_count; i++) {
        const mpsx_array *written = mpsx_written_array(call, i);
        /* The trace saw how the kernel's own arrays overlap each other. */
        bool is_port = i == 0 || i > kernel->written_bound_count;
        int32_t meetings = 0;
        for (int32_t port = 0; port <= call->source_count; port++) {
            meetings += overlap(written, mpsx_port_array(call, port));
        }
        for (int32_t j = 0; is_port && j < kernel->bound_count; j++) {
            meetings += overlap(written, kernel->bound[j]);
        }
        if (meetings > is_port) {
            return true;
        }
    }
    return false;
}

/* Where a slot's bytes are in one call. */
typedef struct {
    mpsx_memory *memory;
    int64_t offset;
} binding;

typedef struct {
    mpsx_ir *ir;
    const mpsx_traced *traced;
    binding *bindings;
} expansion;

static binding *binding_of(const expansion *state, const mpsx_memory *placeholder) {
    return &state->bindings[mpsx_slot_of(&state->traced->graph, placeholder)->same_as];
}

static void bind_view(const expansion *state, mpsx_view *view) {
    if (view->memory->is_placeholder) {
        binding *bound = binding_of(state, view->memory);
        if (bound->memory == NULL) {
            bound->memory =
                mpsx_new_temporary(state->ir, MPSX_UINT8, 1, &view->memory->size).memory;
        }
        view->memory = bound->memory;
        view->offset += bound->offset;
    }
}

static void bind_arrays(const expansion *state, const mpsx_call *call, bool has_aliases) {
    const mpsx_traced *self = state->traced;
    for (int32_t port = 0; port < self->argument_count; port++) {
        const mpsx_view *given = &call->sources[port]->view, *traced = &self->ports[port]->view;
        *binding_of(state, traced->memory) =
            (binding){given->memory, given->offset - traced->offset};
    }
    /* A result is computed where it is wanted, if that array lies just as its temporary would. */
    for (int32_t i = 0; i < self->result_count && !has_aliases; i++) {
        const mpsx_view *result = &self->results[i]->view;
        const mpsx_view *out = &mpsx_port_array(call, self->argument_count + i)->view;
        const mpsx_slot *slot = mpsx_slot_of(&self->graph, result->memory);
        if (slot != NULL && slot->kind == MPSX_SLOT_TEMPORARY &&
            binding_of(state, result->memory)->memory == NULL && out->dtype == result->dtype &&
            !mpsx_is_4bit(out->dtype) && mpsx_is_contiguous(result) && mpsx_is_contiguous(out) &&
            mpsx_view_size(result) * mpsx_item_size(result->dtype) == result->memory->size &&
            (uintptr_t)mpsx_view_address(out) % (uintptr_t)slot->alignment == 0) {
            *binding_of(state, result->memory) = (binding){out->memory, out->offset};
        }
    }
}

static void lower_calls(const expansion *state, const mpsx_vector *vector, bool has_aliases) {
    mpsx_ir *ir = state->ir;
    int64_t count, next = ir->list.count;
    const mpsx_call *calls = mpsx_calls_in(vector, &count);
    for (int64_t i = 0; i < count && ir->status == MPSX_OK; i++) {
        const mpsx_slot *slot = mpsx_slot_of(&state->traced->graph, calls[i].out->view.memory);
        mpsx_lower_call(ir, &calls[i],
                        has_aliases && (slot == NULL || slot->kind == MPSX_SLOT_ARGUMENT));
        for (; next < ir->list.count && ir->status == MPSX_OK; next++) {
            const mpsx_command *command = ir->list.commands[next];
            for (int32_t operand = 0; operand < command->operand_count; operand++) {
                bind_view(state, command->operands[operand]);
            }
        }
    }
}

/* With aliases, every result is read before any is written. */
static void deliver_results(const expansion *state, const mpsx_call *call, bool has_aliases) {
    const mpsx_traced *self = state->traced;
    mpsx_lowering lowering = {.ir = state->ir};
    mpsx_layout *results = mpsx_take(state->ir, (size_t)self->result_count * sizeof *results);
    for (int32_t i = 0; i < self->result_count && state->ir->status == MPSX_OK; i++) {
        mpsx_view view = self->results[i]->view;
        bind_view(state, &view);
        mpsx_layout_load(&results[i], &view);
        if (has_aliases && state->ir->status == MPSX_OK && !view.memory->is_temporary) {
            mpsx_stage_source(&lowering, &results[i], mpsx_unpacked_dtype(view.dtype));
        }
    }
    for (int32_t i = 0; i < self->result_count && state->ir->status == MPSX_OK; i++) {
        mpsx_layout out = mpsx_layout_of(mpsx_port_array(call, self->argument_count + i));
        if (results[i].memory != out.memory || results[i].offset != out.offset) {
            mpsx_emit_copy(&lowering, &results[i], &out);
        }
    }
}

void mpsx_expand(mpsx_ir *ir, const mpsx_call *call) {
    const mpsx_traced *self = mpsx_parameters(call->kernel);
    size_t size = (size_t)mpsx_slot_count(&self->graph) * sizeof(binding);
    expansion state = {ir, self, mpsx_take(ir, size)};
    if (state.bindings == NULL) {
        return;
    }
    memset(state.bindings, 0, size);
    int64_t first = ir->list.count;
    bool has_aliases = mpsx_has_aliases(call);
    bind_arrays(&state, call, has_aliases);
    lower_calls(&state, &self->graph.first_calls, false);
    lower_calls(&state, &self->graph.calls, has_aliases);
    ir->kernel = call->kernel;
    deliver_results(&state, call, has_aliases);
    mpsx_optimize(ir, first);
}
