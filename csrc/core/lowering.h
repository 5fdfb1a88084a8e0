/* Turns checked calls into the commands of command.h.
 *
 * Ops lower without checking for errors. A failed allocation is remembered, whatever is emitted
 * afterwards is dropped, and mpsx_lower reports it.
 */
#ifndef MPSX_CORE_LOWERING_H
#define MPSX_CORE_LOWERING_H

#include "core/kernel.h"
#include "core/storage.h"

/* A command list and its storage. Zeroed is empty. */
typedef struct {
    mpsx_command_list list;
    mpsx_vector commands, constant_bytes;
    mpsx_arena arena;
    mpsx_memory *scratch; /* commands run in order, so all the calls share it */
    mpsx_memory *constants;
} mpsx_lowered;

mpsx_status mpsx_lower(mpsx_device *device, const mpsx_call *calls, int64_t count,
                       mpsx_lowered *lowered);
void mpsx_lowered_clear(mpsx_lowered *lowered);
void mpsx_lowered_free(mpsx_lowered *lowered);
size_t mpsx_lowered_capacity(const mpsx_lowered *lowered);

/* ---- For ops -------------------------------------------------------------------------------- */

/* A new command, for the op to fill in whole before it emits another. */
mpsx_command *mpsx_emit(mpsx_lowering *lowering, mpsx_op op);
/* Copies that last as long as the commands. A layout with no memory gives an absent view. */
mpsx_view mpsx_keep(mpsx_lowering *lowering, const mpsx_layout *layout);
const void *mpsx_keep_bytes(mpsx_lowering *lowering, const void *bytes, size_t size);

/* A contiguous array that lasts for this call. */
mpsx_layout mpsx_scratch(mpsx_lowering *lowering, mpsx_dtype dtype, int32_t rank,
                         const int64_t *shape);
/* A vector on the device. Returns zeroed bytes to fill in with its values at once, or NULL. */
void *mpsx_constant(mpsx_lowering *lowering, mpsx_dtype dtype, int64_t length, mpsx_layout *layout);
mpsx_layout mpsx_zeros(mpsx_lowering *lowering, mpsx_dtype dtype, int32_t rank,
                       const int64_t *shape);

static inline mpsx_layout mpsx_layout_of(const mpsx_array *array) {
    mpsx_layout layout;
    mpsx_layout_load(&layout, &array->view);
    return layout;
}

/* For layouts of one shape that is not empty. */
mpsx_copy_command mpsx_plan_copy(mpsx_lowering *lowering, mpsx_layout source, mpsx_layout out);
/* Does nothing for an empty shape. */
void mpsx_emit_copy(mpsx_lowering *lowering, const mpsx_layout *source, const mpsx_layout *out);
/* `a`, and `b` unless it is NULL, are broadcast to `out`. */
void mpsx_emit_elementwise(mpsx_lowering *lowering, mpsx_elementwise function, const mpsx_layout *a,
                           const mpsx_layout *b, const mpsx_layout *out);

/* Replaces a source with a contiguous copy in scratch memory. */
void mpsx_stage_source(mpsx_lowering *lowering, mpsx_layout *source, mpsx_dtype dtype);
/* Replaces a destination with contiguous scratch memory, which is copied to it at the end of the
 * call, and from it now if the call updates its destination. */
void mpsx_stage_out(mpsx_lowering *lowering, mpsx_layout *out, mpsx_dtype dtype);
/* Reshape a layout, staging it if its strides do not allow that. */
void mpsx_reshape_source(mpsx_lowering *lowering, mpsx_layout *source, int32_t rank,
                         const int64_t *shape);
void mpsx_reshape_out(mpsx_lowering *lowering, mpsx_layout *out, int32_t rank,
                      const int64_t *shape);
/* For ops that move elements bit for bit: stages either side until both have one unpacked dtype. */
void mpsx_prepare_move(mpsx_lowering *lowering, mpsx_layout *source, mpsx_layout *out);

#endif
