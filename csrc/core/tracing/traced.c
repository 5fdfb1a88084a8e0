#include "core/tracing/traced.h"

#include <stdlib.h>

#include "core/base/references.h"
#include "core/ops/common/call.h"

static bool has_same_strides(const mpsx_array *array, const mpsx_view *traced) {
    for (int32_t axis = 0; array->size > 0 && axis < traced->rank; axis++) {
        if (traced->shape[axis] > 1 && array->view.strides[axis] != traced->strides[axis]) {
            return false;
        }
    }
    return true;
}

static mpsx_status check_source(const mpsx_traced *self, const mpsx_array *array, int32_t port) {
    const mpsx_view *view = &array->view, *traced = &self->ports[port]->view;
    const mpsx_slot *slot = mpsx_slot_of(&self->graph, traced->memory);
    bool is_argument = port < self->argument_count;
    const char *role = is_argument ? "argument" : "result";
    int32_t number = is_argument ? port : port - self->argument_count;
    bool takes_dtype = view->dtype == traced->dtype ||
                       (!is_argument && mpsx_is_float(view->dtype) && mpsx_is_float(traced->dtype));
    if (!takes_dtype || !mpsx_same_shape(view->rank, view->shape, traced->rank, traced->shape)) {
        return mpsx_fail(takes_dtype ? MPSX_ERROR_VALUE : MPSX_ERROR_TYPE,
                         "%s %" PRId32 " must be %s of shape %s, not %s of shape %s", role, number,
                         mpsx_dtype_name(traced->dtype), mpsx_view_shape_text(traced).text,
                         mpsx_dtype_name(view->dtype), mpsx_view_shape_text(view).text);
    }
    if (is_argument && !has_same_strides(array, traced)) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "argument %" PRId32 " was traced with strides %s, not %s", number,
                         mpsx_shape_text(traced->rank, traced->strides).text,
                         mpsx_shape_text(view->rank, view->strides).text);
    }
    if (array->size > 0 &&
        ((uintptr_t)mpsx_view_address(view) & (uintptr_t)(slot->alignment - 1)) != 0) {
        return mpsx_fail(MPSX_ERROR_VALUE,
                         "argument %" PRId32 " is viewed as elements of %" PRId32
                         " bytes, and is not aligned to those",
                         number, slot->alignment);
    }
    if ((slot->writes > 0 || !is_argument) && array->why_unwritable != NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "it writes to %s %" PRId32 ", which %s", role, number,
                         array->why_unwritable);
    }
    return MPSX_OK;
}

static mpsx_status describe(const mpsx_call *call, mpsx_descriptor *result) {
    const mpsx_traced *self = mpsx_parameters(call->kernel);
    int32_t count = self->argument_count + self->result_count - 1;
    if (call->source_count != count) {
        return mpsx_fail_source_count(count, count, call->source_count);
    }
    for (int32_t port = 0; port < count; port++) {
        MPSX_TRY(check_source(self, call->sources[port], port));
    }
    mpsx_describe_like(&self->ports[count]->view, result);
    return MPSX_OK;
}

static void release_scratch(mpsx_shared_scratch *scratch) {
    if (mpsx_drop_reference(&scratch->references)) {
        mpsx_memory_release(scratch->memory);
        free(scratch);
    }
}

static void destroy(mpsx_kernel *kernel) {
    mpsx_traced *self = mpsx_parameters(kernel);
    if (self->replay != NULL) {
        self->free_replay(self->replay);
    }
    for (int32_t i = 0; i < self->result_count; i++) {
        mpsx_array_release(self->results[i]);
    }
    release_scratch(self->scratch);
    mpsx_graph_free(&self->graph);
}

static const mpsx_kernel_type type = {
    "Compiled", 0, INT32_MAX, describe, .destroy = destroy, .expand = mpsx_expand};

mpsx_traced *mpsx_traced_of(const mpsx_kernel *kernel) {
    return kernel->type == &type ? mpsx_parameters(kernel) : NULL;
}

bool mpsx_kernel_writes_source(const mpsx_kernel *kernel, int32_t source) {
    const mpsx_traced *self = kernel != NULL ? mpsx_traced_of(kernel) : NULL;
    if (self == NULL || source < 0 || source >= self->argument_count + self->result_count - 1) {
        return false;
    }
    return source >= self->argument_count ||
           mpsx_slot_of(&self->graph, self->ports[source]->view.memory)->writes > 0;
}

static int compare_arrays(const void *a, const void *b) {
    uintptr_t first = (uintptr_t)*(mpsx_array *const *)a,
              second = (uintptr_t)*(mpsx_array *const *)b;
    return (first > second) - (first < second);
}

/* Keeps the arrays from outside the trace, each once, and returns how many. */
static int32_t keep_outside(const mpsx_graph *graph, mpsx_array **arrays, size_t count) {
    qsort(arrays, count, sizeof *arrays, compare_arrays);
    int32_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (mpsx_slot_of(graph, arrays[i]->view.memory) == NULL &&
            (kept == 0 || arrays[kept - 1] != arrays[i])) {
            arrays[kept++] = arrays[i];
        }
    }
    return kept;
}

/* `bound` has room for every array of every call, and for the results. */
static void bind_outside_arrays(mpsx_kernel *kernel, mpsx_array **bound) {
    const mpsx_traced *self = mpsx_parameters(kernel);
    int64_t call_count;
    const mpsx_call *calls = mpsx_calls_in(&self->graph.calls, &call_count);
    for (int64_t i = 0; i < call_count; i++) {
        bound[i] = calls[i].out;
    }
    kernel->written_bound_count = keep_outside(&self->graph, bound, (size_t)call_count);
    mpsx_array **read = bound + kernel->written_bound_count, **next = read;
    for (int64_t i = 0; i < call_count; i++) {
        for (int32_t j = 0; j < mpsx_read_count(&calls[i]); j++) {
            *next++ = mpsx_read_array(&calls[i], j);
        }
    }
    for (int32_t i = 0; i < self->result_count; i++) {
        *next++ = self->results[i];
    }
    kernel->bound = bound;
    kernel->bound_count =
        kernel->written_bound_count + keep_outside(&self->graph, read, (size_t)(next - read));
    for (int32_t i = 0; i < kernel->bound_count; i++) {
        mpsx_array_retain(bound[i]);
    }
}

static void list_ports(mpsx_kernel *kernel, int32_t *written) {
    mpsx_traced *self = mpsx_parameters(kernel);
    int32_t count = 0;
    for (int64_t i = 0; i < mpsx_slot_count(&self->graph); i++) {
        const mpsx_slot *slot = mpsx_slot_at(&self->graph, i);
        if (slot->kind == MPSX_SLOT_ARGUMENT || slot->kind == MPSX_SLOT_RESULT) {
            self->ports[count++] = slot->whole;
        }
    }
    self->argument_count = count - self->result_count;
    kernel->written_sources = written;
    for (int32_t port = 0; port < count - 1; port++) {
        if (mpsx_kernel_writes_source(kernel, port)) {
            written[kernel->written_source_count++] = port;
        }
    }
}

static mpsx_shared_scratch *share_scratch(const mpsx_kernel *sibling, const mpsx_device *device) {
    bool shares = sibling != NULL && sibling->device == device;
    mpsx_shared_scratch *scratch =
        shares ? mpsx_traced_of(sibling)->scratch : calloc(1, sizeof *scratch);
    if (scratch != NULL) {
        mpsx_add_reference(&scratch->references);
    }
    return scratch;
}

mpsx_status mpsx_traced_create(mpsx_graph *graph, mpsx_array *const *results, int32_t result_count,
                               mpsx_kernel *sibling, mpsx_kernel **kernel) {
    if (sibling != NULL && mpsx_traced_of(sibling) == NULL) {
        return mpsx_fail(MPSX_ERROR_VALUE, "a sibling must be a traced kernel");
    }
    int64_t call_count;
    const mpsx_call *calls = mpsx_calls_in(&graph->calls, &call_count);
    size_t arrays = (size_t)result_count, ports = 0;
    for (int64_t i = 0; i < call_count; i++) {
        arrays += 1 + (size_t)mpsx_read_count(&calls[i]);
    }
    for (int64_t i = 0; i < mpsx_slot_count(graph); i++) {
        ports += mpsx_slot_at(graph, i)->kind <= MPSX_SLOT_RESULT;
    }
    /* For the results, the ports, the bound arrays and the numbers of the written sources. */
    mpsx_array **lists =
        mpsx_arena_take(&graph->arena, ((size_t)result_count + 2 * ports + arrays) * sizeof *lists);
    mpsx_shared_scratch *scratch = lists != NULL ? share_scratch(sibling, graph->device) : NULL;
    if (scratch == NULL) {
        return mpsx_fail_host_memory();
    }
    mpsx_traced self = {*graph, .result_count = result_count, .results = lists,
                        .ports = lists + result_count, .scratch = scratch};
    mpsx_status status = mpsx_kernel_create(&type, &self, sizeof self, kernel);
    if (status != MPSX_OK) {
        release_scratch(scratch);
        return status;
    }
    for (int32_t i = 0; i < result_count; i++) {
        mpsx_array_retain(self.results[i] = results[i]);
    }
    (*kernel)->device = graph->device;
    /* Its checks go beyond dtypes and shapes, so no call may be remembered as accepted. */
    (*kernel)->accepted.claimed = MPSX_REMEMBERED_CALLS;
    bind_outside_arrays(*kernel, self.ports + ports);
    list_ports(*kernel, (int32_t *)(self.ports + ports + arrays));
    return MPSX_OK;
}
