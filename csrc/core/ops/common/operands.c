#include "core/ops/common/operands.h"

int32_t mpsx_add_argument(mpsx_lowering *lowering, mpsx_expression *expression,
                          const mpsx_view *source, mpsx_dtype dtype) {
    mpsx_layout unpacked;
    mpsx_view view = *source;
    if (mpsx_is_4bit(source->dtype)) {
        mpsx_layout_load(&unpacked, source);
        mpsx_stage_source(lowering, &unpacked, mpsx_unpacked_dtype(source->dtype));
        view = mpsx_layout_view(&unpacked);
    }
    int32_t node = mpsx_expression_source(expression, &view);
    if (mpsx_is_float(dtype)) {
        dtype = mpsx_is_float(view.dtype) ? view.dtype : MPSX_FLOAT32;
    }
    return mpsx_expression_convert(expression, node, dtype);
}
