/* MPSNDArrayIdentity. */
#include "metal/apple/apple.h"

MPSX_MACOS_15_BEGIN

/* Nothing says that these kernels convert, or that they keep 4-bit elements whole. */
mpsx_status mpsx_metal_describe_copy(const mpsx_view *source, const mpsx_view *out,
                                     mpsx_metal_call *call) {
    MPSX_METAL_DECLINE_UNLESS(source->dtype == out->dtype && !mpsx_is_4bit(out->dtype));
    MPSX_METAL_DECLINE_UNLESS(source->rank == out->rank);
    call->source_count = 1;
    MPSX_TRY(mpsx_metal_operand_of(source, &call->sources[0]));
    MPSX_TRY(mpsx_metal_operand_of(out, &call->out));
    return mpsx_metal_give_in_place(&call->out, false);
}

mpsx_status mpsx_metal_plan_copy(mpsx_metal_plan *plan, const mpsx_command *command) {
    mpsx_metal_call call = {.recipe.kind = MPSX_METAL_IDENTITY};
    mpsx_metal_operand *source = &call.sources[0];
    MPSX_TRY(mpsx_metal_describe_copy(&command->copy.source, &command->copy.out, &call));
    MPSX_TRY(mpsx_metal_give_in_place(source, mpsx_metal_lies_transposed(source)));
    MPSX_TRY(mpsx_metal_claim(plan, &call, call.recipe.kind, "%s%s",
                              mpsx_metal_dtype_name(source->dtype), source->transposed ? "T" : ""));
    return mpsx_metal_plan_call(plan, &call);
}

MPSX_MACOS_15_END
