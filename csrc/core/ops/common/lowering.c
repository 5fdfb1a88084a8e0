#include "core/ops/common/lowering.h"

#include "core/array/overlap.h"

static bool overlaps(const mpsx_array *source, const mpsx_array *out) {
    return mpsx_memories_meet(source->view.memory, out->view.memory) &&
           mpsx_views_overlap(&source->view, &out->view);
}

static bool would_overwrite_a_source(const mpsx_call *call) {
    const mpsx_kernel *kernel = call->kernel;
    for (int32_t i = 0; i < call->source_count; i++) {
        bool may_be_in_place = kernel->type->in_place_sources >> i & 1;
        if (!(may_be_in_place && mpsx_views_coincide(&call->sources[i]->view, &call->out->view)) &&
            overlaps(call->sources[i], call->out)) {
            return true;
        }
    }
    for (int32_t i = 0; i < kernel->bound_count; i++) {
        if (overlaps(kernel->bound[i], call->out)) {
            return true;
        }
    }
    return call->gradient != NULL && overlaps(call->gradient, call->out);
}

static void lower_call(mpsx_lowering *lowering, const mpsx_call *call, bool may_overlap) {
    const mpsx_kernel_type *type = call->kernel->type;
    lowering->updates_out = type->updates_out || call->accumulate;
    mpsx_layout out;
    mpsx_layout_load(&out, &call->out->view);
    if (may_overlap || would_overwrite_a_source(call)) {
        mpsx_stage_out(lowering, &out, out.dtype);
    }
    if (call->gradient == NULL || call->gradient->size > 0) {
        type->lower(lowering, call, &out);
    } else if (!call->accumulate) {
        mpsx_layout zeros = mpsx_zeros(lowering->ir, out.dtype, out.rank, out.shape);
        mpsx_emit_copy(lowering, &zeros, &out);
    }
    while (lowering->staged_count > 0) {
        int32_t last = --lowering->staged_count;
        mpsx_emit_copy(lowering, &lowering->staged[last].temporary, &lowering->staged[last].out);
    }
}

void mpsx_lower_call(mpsx_ir *ir, const mpsx_call *call, bool may_overlap) {
    /* Set member by member, to avoid zeroing the large `staged` array. */
    mpsx_lowering lowering;
    lowering.ir = ir;
    lowering.staged_count = 0;
    ir->kernel = call->kernel;
    if (call->kernel->type->expand != NULL) {
        call->kernel->type->expand(ir, call);
    } else if (call->out->size > 0) {
        lower_call(&lowering, call, may_overlap);
    }
}

void mpsx_lower(mpsx_ir *ir, const mpsx_call *calls, int64_t count) {
    for (ir->record = 0; ir->record < count && ir->status == MPSX_OK; ir->record++) {
        mpsx_lower_call(ir, &calls[ir->record], false);
    }
}
