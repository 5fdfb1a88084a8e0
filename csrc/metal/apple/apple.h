/* What the planners of Apple's kernels share. Callers hold mpsx_metal_mps_lock.
 *
 * When MPS dislikes a call, it ends the process or gives wrong values. So a planner first describes
 * the call, then checks it, and only then touches an MPS object. It declines a call that is outside
 * the envelope, or that the route does not allow. Shapes here are in NumPy's order.
 *
 * envelope  the shapes, dtypes and layouts that we give to Apple's kernels; docs/metal.md lists
 * them route     the user's choice of how far to trust those kernels; see base/routes.h key the
 * name of one use of a kernel, which the route allows or not staged    copied to or from scratch
 * memory, because MPS cannot take the array as it lies extras    the scales, zero points, minimums
 * and tables of a quantized array
 */
#pragma once

#include "core/base/dtype.h"
#include "metal/base/steps.h"
#include "metal/base/wrappers.h"

/* Not an error: the command's steps so far are dropped, and a portable kernel runs it. */
#define MPSX_METAL_DECLINED ((mpsx_status) - 1)
#define MPSX_METAL_DECLINE_UNLESS(condition) MPSX_TRY((condition) ? MPSX_OK : MPSX_METAL_DECLINED)

#define MPSX_METAL_MAX_SOURCES 8
/* Sums are reported to go wrong on the M1 and M2 from about 32768 terms. */
#define MPSX_METAL_MAX_DEPTH 28672
/* With fewer rows or columns than this, staging an operand would cost as much as the product. */
#define MPSX_METAL_MIN_SIDE_TO_REPACK 16

/* MPS counts dimensions from the fastest. */
static inline int32_t mpsx_metal_dimension(int32_t rank, int32_t axis) {
    return rank - 1 - axis;
}

static inline bool mpsx_metal_has_addend(const mpsx_matmul_command *product) {
    return product->c.memory != NULL && product->beta != 0;
}

/* An addend in place is declined: MPS is not known to allow one, and we promise not to copy it. */
static inline bool mpsx_metal_takes_product(const mpsx_matmul_command *product) {
    bool is_in_place = mpsx_metal_has_addend(product) &&
                       mpsx_view_address(&product->c) == mpsx_view_address(&product->out);
    return product->k <= MPSX_METAL_MAX_DEPTH && !is_in_place;
}

/* ---- operand.m ------------------------------------------------------------------------------ */

/* One array of a call. MPS takes it packed in C order, or with its last two axes swapped. */
typedef struct {
    mpsx_memory *memory;
    int64_t offset;
    mpsx_dtype dtype;
    int32_t rank;
    int64_t shape[MPSX_METAL_MAX_RANK], strides[MPSX_METAL_MAX_RANK];

    mpsx_dtype kernel_dtype; /* the form that the kernel is to get */
    bool transposed;
    bool staged; /* the array is not in that form, so it is copied through scratch memory */
} mpsx_metal_operand;

/* Only dense products are known to take any offset. Other kernels get multiples of 16 bytes. */
typedef enum { MPSX_METAL_ANY_OFFSET = 1, MPSX_METAL_VECTOR_OFFSET = 16 } mpsx_metal_alignment;

mpsx_status mpsx_metal_operand_of(const mpsx_view *view, mpsx_metal_operand *operand);
/* Reshapes the view too, and declines unless it is packed in C order. */
mpsx_status mpsx_metal_fold(const mpsx_view *view, int32_t rank, const int64_t *shape,
                            mpsx_metal_operand *operand);
mpsx_view mpsx_metal_view_of(const mpsx_metal_operand *operand);
int64_t mpsx_metal_kernel_bytes(const mpsx_metal_operand *operand);
bool mpsx_metal_lies_transposed(const mpsx_metal_operand *operand);

/* Sets the form that the kernel gets, and whether that needs staging. Declines an array that is
 * outside the envelope. */
mpsx_status mpsx_metal_give_as(mpsx_metal_operand *operand, mpsx_dtype dtype, bool transposed,
                               mpsx_metal_alignment alignment);
/* Keeps the operand's dtype, and declines if it would have to be staged. */
mpsx_status mpsx_metal_give_in_place(mpsx_metal_operand *operand, bool transposed);

/* Scratch memory in the operand's kernel form. */
mpsx_status mpsx_metal_scratch_for(mpsx_metal_plan *plan, const mpsx_metal_operand *operand,
                                   mpsx_metal_operand *scratch);
/* Plans a portable out = source + addend, where `addend` may be NULL. */
mpsx_status mpsx_metal_plan_move(mpsx_metal_plan *plan, const mpsx_metal_operand *source,
                                 const mpsx_metal_operand *addend, const mpsx_metal_operand *out);
/* Scratch memory in the operand's kernel form, with its values copied in. */
mpsx_status mpsx_metal_stage(mpsx_metal_plan *plan, const mpsx_metal_operand *operand,
                             mpsx_metal_operand *scratch);

MPSX_MACOS_15_BEGIN

/* MPSDataTypeInvalid for a dtype that MPS never gets. */
MPSDataType mpsx_metal_data_type(mpsx_dtype dtype);
const char *mpsx_metal_dtype_name(mpsx_dtype dtype);

/* The MPSNDArray over an operand that is not staged. It is cached with the operand's memory. */
mpsx_status mpsx_metal_array(const mpsx_metal_operand *operand, MPSNDArray *__strong *array);

/* ---- kernel.m ------------------------------------------------------------------------------- */

typedef enum {
    MPSX_METAL_IDENTITY = 1,
    MPSX_METAL_MATMUL,
    MPSX_METAL_QUANTIZED_MATMUL,
    MPSX_METAL_AFFINE_DEQUANTIZE,
    MPSX_METAL_LUT_DEQUANTIZE,
    MPSX_METAL_VECTOR_LUT_DEQUANTIZE,
    MPSX_METAL_GATHER,
    MPSX_METAL_GATHER_GRADIENT,
    MPSX_METAL_SLICE,
    MPSX_METAL_SLICE_GRADIENT,
    MPSX_METAL_PAD,
} mpsx_metal_class;

typedef struct {
    mpsx_scheme scheme;
    mpsx_dtype dtype;
    int32_t has_zero_point, has_min_value, implicit_zero_point, is_vector, vector_dimension;
} mpsx_metal_codes;

/* Everything needed to make a kernel object. It has no padding, since it is compared by its bytes.
 */
typedef struct {
    mpsx_metal_class kind;
    int32_t source_count;
    float alpha, beta;
    int32_t dimension;
    int32_t steps[MPSX_METAL_MAX_RANK]; /* by dimension; 0 stands for 1 */
    mpsx_metal_codes left, right;
} mpsx_metal_recipe;

/* A kernel object from a bounded cache. Nobody changes it after it is made. */
mpsx_status mpsx_metal_kernel(const mpsx_metal_plan *plan, const mpsx_metal_recipe *recipe,
                              id __strong *kernel);

typedef struct {
    char text[MPSX_METAL_KEY_SIZE];
} mpsx_metal_key;

/* ---- call.m --------------------------------------------------------------------------------- */

typedef struct {
    mpsx_metal_key key;
    mpsx_metal_recipe recipe;
    mpsx_metal_operand sources[MPSX_METAL_MAX_SOURCES], out;
    int32_t source_count;
    const mpsx_metal_operand *addend; /* NULL, or added to `out` as it leaves scratch memory */
} mpsx_metal_call;

/* Gives a call whose operands are all set the key "Class[form]". Declines unless the route allows
 * that use at the call's shapes. */
__attribute__((format(printf, 4, 5))) mpsx_status mpsx_metal_claim(const mpsx_metal_plan *plan,
                                                                   mpsx_metal_call *call,
                                                                   mpsx_metal_class kind,
                                                                   const char *form, ...);
/* Plans a forward kernel, with the copies that its staged operands need. */
mpsx_status mpsx_metal_plan_call(mpsx_metal_plan *plan, const mpsx_metal_call *call);
/* Adds only the kernel's step, for a caller that has made the arrays. */
mpsx_status mpsx_metal_add_forward_step(mpsx_metal_plan *plan, const mpsx_metal_call *call,
                                        NSArray<MPSNDArray *> *sources, MPSNDArray *out);
/* Plans the gradient of the first source of `forward`, whose key must be the gradient kernel's.
 * `gradient`, `result` and every operand of `forward` must be in scratch memory. */
mpsx_status mpsx_metal_plan_gradient(mpsx_metal_plan *plan, const mpsx_metal_call *forward,
                                     mpsx_metal_class kind, const mpsx_metal_operand *gradient,
                                     const mpsx_metal_operand *result);

/* ---- The planners --------------------------------------------------------------------------- */

/* Sets the one source and the result of a kernel that only moves elements. */
mpsx_status mpsx_metal_describe_copy(const mpsx_view *source, const mpsx_view *out,
                                     mpsx_metal_call *call);

mpsx_status mpsx_metal_plan_copy(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_slice(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_slice_gradient(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_matmul(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_quantized_matmul(mpsx_metal_plan *plan,
                                             const mpsx_matmul_command *product);
mpsx_status mpsx_metal_plan_dequantize(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_gather(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_gather_gradient(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_pad(mpsx_metal_plan *plan, const mpsx_command *command);

MPSX_MACOS_15_END
