/* A command list that is being built or rewritten, with its temporaries and constants.
 *
 * These functions report no errors. The first failed allocation is kept in `status`, and the list
 * is not to be used after that.
 */
#pragma once

#include "core/array/layout.h"
#include "core/base/storage.h"
#include "core/ir/command.h"

#define MPSX_TEMPORARY_ALIGNMENT 256

/* An array between commands. Its memory has a size, but no address until memory is planned. */
typedef struct mpsx_temporary {
    mpsx_memory memory;
    /* For the passes that follow the data: see core/ir/uses.h. */
    int64_t reads, writes, last_write;
    mpsx_memory *latest;        /* that has its values now: see core/ir/renaming.h */
    struct mpsx_images *images; /* see core/ir/channels_last.h */
    /* For the memory planner. */
    int64_t last_use, offset;
    bool is_placed;
    struct mpsx_temporary *next;
    struct mpsx_temporary *owner; /* of its bytes: itself, or one that it replaced in place */
} mpsx_temporary;

static inline mpsx_temporary *mpsx_temporary_of(const mpsx_view *view) {
    return view->memory->is_temporary ? (mpsx_temporary *)view->memory : NULL;
}

/* A zeroed struct is an empty list. */
typedef struct mpsx_ir {
    mpsx_command_list list;
    mpsx_device *device;
    mpsx_status status;
    /* For the commands that are emitted next. */
    int32_t record;
    const mpsx_kernel *kernel;
    bool has_temporaries;
    mpsx_memory *scratch; /* holds every temporary, once memory is planned */
    int64_t scratch_size;
    bool borrows_scratch; /* if so, `scratch` gets no bytes, and only marks the views into it */
    mpsx_memory *constants;
    int64_t zero_offset; /* in the constants, or -1 */
    mpsx_vector commands, constant_bytes;
    mpsx_arena arena;
    mpsx_command spare; /* stands in for a command that could not be allocated */
} mpsx_ir;

void mpsx_ir_begin(mpsx_ir *ir, mpsx_device *device);
/* Releases its device memory, and keeps its host storage for the next list. */
void mpsx_ir_clear(mpsx_ir *ir);
void mpsx_ir_free(mpsx_ir *ir);
size_t mpsx_ir_capacity(const mpsx_ir *ir);

/* Appends a command that has no operands yet. The caller fills in all of its arguments. */
mpsx_command *mpsx_emit(mpsx_ir *ir, mpsx_op op);

/* Takes the last command off the list. It stays valid. */
mpsx_command *mpsx_take_last_command(mpsx_ir *ir);
/* Closes the gaps that NULLs leave among the commands from `first` on. */
void mpsx_remove_null_commands(mpsx_ir *ir, int64_t first);

static inline mpsx_command **mpsx_commands(mpsx_ir *ir) {
    return (mpsx_command **)ir->commands.bytes;
}

typedef enum { MPSX_READ = 1, MPSX_WRITE = 2, MPSX_UPDATE = MPSX_READ | MPSX_WRITE } mpsx_access;

/* Sets `view`, which is one of the command's arguments, and lists it as an operand. A layout that
 * is NULL or has no memory makes it an absent view, which is not listed. */
void mpsx_add_operand(mpsx_ir *ir, mpsx_command *command, mpsx_view *view,
                      const mpsx_layout *layout, mpsx_access access);

/* Sets both views of a copy, from layouts of one shape that is not empty. */
void mpsx_add_copy(mpsx_ir *ir, mpsx_command *command, mpsx_copy_command *copy, mpsx_layout source,
                   mpsx_layout out);

/* Changes a view that is listed already. */
void mpsx_change_operand(mpsx_ir *ir, mpsx_view *view, const mpsx_layout *layout);

/* The same as mpsx_add_operand, for indices into an axis of that length. */
void mpsx_add_indices(mpsx_ir *ir, mpsx_command *command, mpsx_view *view,
                      const mpsx_layout *layout, int64_t length);

/* Bytes that last as long as the commands, or a copy that does; or NULL. `size` is a multiple of 8.
 */
void *mpsx_take(mpsx_ir *ir, size_t size);
void *mpsx_keep(mpsx_ir *ir, const void *bytes, size_t size);

/* A new temporary, in C order. */
mpsx_layout mpsx_new_temporary(mpsx_ir *ir, mpsx_dtype dtype, int32_t rank, const int64_t *shape);

/* Adds a constant vector on the device. Returns its zeroed bytes, or NULL. Fill them in before
 * adding another constant, which may move them. */
void *mpsx_constant(mpsx_ir *ir, mpsx_dtype dtype, int64_t length, mpsx_layout *layout);

mpsx_layout mpsx_zeros(mpsx_ir *ir, mpsx_dtype dtype, int32_t rank, const int64_t *shape);
