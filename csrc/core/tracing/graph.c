#include "core/tracing/graph.h"

mpsx_status mpsx_graph_keep_call(mpsx_graph *graph, mpsx_vector *calls, const mpsx_call *call) {
    mpsx_array **sources = mpsx_arena_take(&graph->arena, call->source_count * sizeof *sources);
    if (sources == NULL || !mpsx_vector_reserve(calls, sizeof *call)) {
        return mpsx_fail_host_memory();
    }
    for (int32_t i = 0; i < call->source_count; i++) {
        mpsx_array_retain(sources[i] = call->sources[i]);
    }
    mpsx_array_retain(call->out);
    mpsx_array_retain(call->gradient);
    mpsx_kernel_retain(call->kernel);
    mpsx_kernel_retain(call->forward);
    mpsx_call *kept = mpsx_vector_append(calls, sizeof *call);
    *kept = *call;
    kept->sources = sources;
    return MPSX_OK;
}

void mpsx_release_call(const mpsx_call *call) {
    for (int32_t i = 0; i < call->source_count; i++) {
        mpsx_array_release(call->sources[i]);
    }
    mpsx_array_release(call->out);
    mpsx_array_release(call->gradient);
    mpsx_kernel_release(call->kernel);
    mpsx_kernel_release(call->forward);
}

static void free_calls(mpsx_vector *vector) {
    int64_t count;
    const mpsx_call *calls = mpsx_calls_in(vector, &count);
    for (int64_t i = 0; i < count; i++) {
        mpsx_release_call(&calls[i]);
    }
    mpsx_vector_free(vector);
}

void mpsx_graph_free(mpsx_graph *graph) {
    free_calls(&graph->first_calls);
    free_calls(&graph->calls);
    for (int64_t i = 0; i < mpsx_slot_count(graph); i++) {
        mpsx_array_release(mpsx_slot_at(graph, i)->whole);
    }
    mpsx_vector_free(&graph->slots);
    mpsx_arena_free(&graph->arena);
}
