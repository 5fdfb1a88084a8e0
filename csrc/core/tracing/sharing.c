#include "core/tracing/sharing.h"

#include <stdlib.h>

#include "core/array/overlap.h"
#include "core/base/system.h"

/* A call whose result later ones may share. */
typedef struct {
    uint64_t hash;
    int64_t place; /* counted from 1, so that 0 is an empty entry */
} entry;

typedef struct {
    mpsx_graph *graph;
    mpsx_call *calls;
    /* The place of the last write so far to each slot, and then to anything outside the trace. */
    int64_t *last_writes;
    entry *table;
    uint64_t mask;
} search;

/* Arguments might be each other, or arrays from outside, so all of those count as one. */
static int64_t *last_write_to(const search *state, const mpsx_array *array) {
    const mpsx_slot *slot = mpsx_slot_of(state->graph, array->view.memory);
    bool is_outside = slot == NULL || slot->kind == MPSX_SLOT_ARGUMENT;
    return &state->last_writes[is_outside ? mpsx_slot_count(state->graph) : slot->same_as];
}

static mpsx_view shared_view(const search *state, const mpsx_array *array) {
    const mpsx_slot *slot = mpsx_slot_of(state->graph, array->view.memory);
    mpsx_view view = array->view;
    view.memory =
        slot != NULL ? mpsx_slot_at(state->graph, slot->same_as)->whole->view.memory : view.memory;
    return view;
}

/* It must write all of a temporary that nothing else writes. A user's kernel counts as one that
 * updates. */
static bool may_share(const search *state, const mpsx_call *call) {
    const mpsx_slot *slot = mpsx_slot_of(state->graph, call->out->view.memory);
    return slot != NULL && slot->kind == MPSX_SLOT_TEMPORARY && slot->writes == 1 &&
           slot->whole == call->out && !call->kernel->type->updates_out && call->forward == NULL;
}

static uint64_t hash_of(const search *state, const mpsx_call *call) {
    const mpsx_kernel *kernel = call->kernel;
    uint64_t hash = mpsx_hash(MPSX_HASH_START, &kernel->type, sizeof kernel->type);
    hash = mpsx_hash(hash, kernel->parameters, kernel->parameter_size);
    hash = mpsx_hash(hash, &call->out->form, sizeof call->out->form);
    for (int32_t i = 0; i < mpsx_read_count(call); i++) {
        const mpsx_array *array = mpsx_read_array(call, i);
        mpsx_view view = shared_view(state, array);
        int64_t identity[] = {(intptr_t)mpsx_view_address(&view), *last_write_to(state, array)};
        hash = mpsx_hash(mpsx_hash(hash, identity, sizeof identity), view.strides,
                         (size_t)view.rank * sizeof(int64_t));
    }
    return hash;
}

static bool repeats(const search *state, const mpsx_call *call, int64_t place) {
    const mpsx_call *earlier = &state->calls[place - 1];
    const mpsx_kernel *kernel = call->kernel;
    const mpsx_view *out = &call->out->view, *earlier_out = &earlier->out->view;
    bool is_same =
        kernel->type == earlier->kernel->type &&
        kernel->parameter_size == earlier->kernel->parameter_size &&
        memcmp(kernel->parameters, earlier->kernel->parameters, kernel->parameter_size) == 0 &&
        call->source_count == earlier->source_count &&
        mpsx_read_count(call) == mpsx_read_count(earlier) && out->dtype == earlier_out->dtype &&
        mpsx_same_shape(out->rank, out->shape, earlier_out->rank, earlier_out->shape);
    for (int32_t i = 0; is_same && i < mpsx_read_count(call); i++) {
        mpsx_view view = shared_view(state, mpsx_read_array(call, i));
        mpsx_view other = shared_view(state, mpsx_read_array(earlier, i));
        is_same = mpsx_views_coincide(&view, &other) &&
                  *last_write_to(state, mpsx_read_array(call, i)) < place;
    }
    return is_same;
}

/* Returns the earlier call that this one repeats, or else enters it at that place. */
static const mpsx_call *find_or_enter(search *state, const mpsx_call *call, int64_t place) {
    uint64_t hash = hash_of(state, call), index = hash >> 16;
    for (; state->table[index & state->mask].place != 0; index++) {
        const entry *found = &state->table[index & state->mask];
        if (found->hash == hash && repeats(state, call, found->place)) {
            return &state->calls[found->place - 1];
        }
    }
    state->table[index & state->mask] = (entry){hash, place};
    return NULL;
}

static int64_t drop_repeats(search *state, int64_t count) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        mpsx_call call = state->calls[i];
        const mpsx_call *earlier =
            may_share(state, &call) ? find_or_enter(state, &call, kept + 1) : NULL;
        if (earlier != NULL) {
            mpsx_slot_of(state->graph, call.out->view.memory)->same_as =
                earlier->out->view.memory->slot;
            mpsx_release_call(&call);
        } else {
            state->calls[kept++] = call;
            *last_write_to(state, call.out) = kept;
        }
    }
    return kept;
}

mpsx_status mpsx_share_common_calls(mpsx_graph *graph) {
    int64_t count;
    search state = {graph, .calls = mpsx_calls_in(&graph->calls, &count)};
    state.mask = UINT64_MAX >> __builtin_clzll((uint64_t)count * 2 + 1);
    state.table = calloc(state.mask + 1, sizeof *state.table);
    state.last_writes = calloc((size_t)mpsx_slot_count(graph) + 1, sizeof *state.last_writes);
    bool has_memory = state.table != NULL && state.last_writes != NULL;
    if (has_memory) {
        graph->calls.size = (size_t)drop_repeats(&state, count) * sizeof(mpsx_call);
    }
    free(state.table);
    free(state.last_writes);
    return has_memory ? MPSX_OK : mpsx_fail_host_memory();
}
