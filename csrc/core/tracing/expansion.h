/* Turns a call of a traced kernel into commands. */
#pragma once

#include "core/ir/ir.h"
#include "core/tracing/graph.h"

/* Memory for the temporaries of direct calls, which siblings share. */
typedef struct {
    atomic_long references;
    atomic_bool is_taken; /* its taker may also use and change any sibling's `replay` */
    mpsx_memory *memory;
    uint64_t generation; /* counts the memories that it has had */
} mpsx_shared_scratch;

/* A traced kernel's parameters. */
typedef struct {
    mpsx_graph graph;
    int32_t argument_count, result_count;
    /* A placeholder for each of a call's arrays: its sources, and then `out`. */
    mpsx_array **ports;
    mpsx_array **results; /* as they were traced, retained */
    mpsx_shared_scratch *scratch;
    /* What the runtime keeps between direct calls. */
    void *replay;
    void (*free_replay)(void *replay);
} mpsx_traced;

static inline mpsx_array *mpsx_port_array(const mpsx_call *call, int32_t port) {
    return port < call->source_count ? call->sources[port] : call->out;
}

/* Whether the call writes to an array that it also has under another name. */
bool mpsx_has_aliases(const mpsx_call *call);

void mpsx_expand(mpsx_ir *ir, const mpsx_call *call);
