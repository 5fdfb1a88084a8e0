/* A graph: the calls that a trace recorded, and the memory that was made for them. */
#pragma once

#include "core/base/storage.h"
#include "core/ops/common/kernel.h"

typedef enum {
    MPSX_SLOT_ARGUMENT,
    MPSX_SLOT_RESULT, /* stands for an array that receives a result */
    MPSX_SLOT_TEMPORARY,
    MPSX_SLOT_CONSTANT, /* has bytes, which no recorded call writes */
} mpsx_slot_kind;

/* One memory that was made during the trace. */
typedef struct {
    mpsx_array *whole; /* the array that it was made for, retained */
    mpsx_slot_kind kind;
    int64_t uses, writes; /* by recorded calls */
    int64_t same_as;      /* its own number, or that of an earlier slot with the same values */
    int32_t alignment;    /* the widest element that it is viewed as */
} mpsx_slot;

typedef struct {
    uint64_t id;
    mpsx_device *device;
    mpsx_vector slots; /* of mpsx_slot */
    /* Of mpsx_call, whose arrays and kernels are retained. The first few give temporaries the
     * values that the host wrote to them. */
    mpsx_vector first_calls, calls;
    mpsx_arena arena;
} mpsx_graph;

void mpsx_graph_free(mpsx_graph *graph);

static inline int64_t mpsx_slot_count(const mpsx_graph *graph) {
    return (int64_t)(graph->slots.size / sizeof(mpsx_slot));
}

static inline mpsx_slot *mpsx_slot_at(const mpsx_graph *graph, int64_t number) {
    return (mpsx_slot *)graph->slots.bytes + number;
}

/* NULL for memory from outside the trace, and for a loan. */
static inline mpsx_slot *mpsx_slot_of(const mpsx_graph *graph, const mpsx_memory *memory) {
    return memory->trace_id == graph->id && !memory->is_loan ? mpsx_slot_at(graph, memory->slot)
                                                             : NULL;
}

static inline mpsx_call *mpsx_calls_in(const mpsx_vector *calls, int64_t *count) {
    *count = (int64_t)(calls->size / sizeof(mpsx_call));
    return (mpsx_call *)calls->bytes;
}

/* The arrays that a call reads: its sources, its kernel's own and any gradient. */
static inline int32_t mpsx_read_count(const mpsx_call *call) {
    return call->source_count + call->kernel->bound_count + (call->gradient != NULL);
}

static inline mpsx_array *mpsx_read_array(const mpsx_call *call, int32_t index) {
    int32_t bound = index - call->source_count;
    return bound < 0                           ? call->sources[index]
           : bound < call->kernel->bound_count ? call->kernel->bound[bound]
                                               : call->gradient;
}

/* Appends a copy of the call to one of the graph's vectors. */
mpsx_status mpsx_graph_keep_call(mpsx_graph *graph, mpsx_vector *calls, const mpsx_call *call);
void mpsx_release_call(const mpsx_call *call);
