/* What the planners of Apple's kernels share. All of it runs under mpsx_metal_mps_lock.
 *
 * MPS answers a call that it dislikes by ending the process, or with wrong values. So a planner
 * describes the call, declines it unless it is inside the envelope of docs/metal.md and the route
 * allows its key, and only then touches an MPS object. Shapes here are in NumPy's order.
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
/* A product with fewer rows or columns costs about what repacking an operand for it would. */
#define MPSX_METAL_MIN_SIDE_TO_REPACK 16

/* MPS counts dimensions from the fastest. */
static inline int32_t mpsx_metal_dimension(int32_t rank, int32_t axis) {
    return rank - 1 - axis;
}

static inline bool mpsx_metal_has_addend(const mpsx_matmul_command *product) {
    return product->c.memory != NULL && product->beta != 0;
}

/* An addend in place must cost no copy, and MPS is not known to allow one. */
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
    bool staged; /* the values lie otherwise, so they pass through scratch memory */
} mpsx_metal_operand;

/* Only dense products are known to take any offset; the rest get one of a whole vector. */
typedef enum { MPSX_METAL_ANY_OFFSET = 1, MPSX_METAL_VECTOR_OFFSET = 16 } mpsx_metal_alignment;

mpsx_status mpsx_metal_operand_of(const mpsx_view *view, mpsx_metal_operand *operand);
/* The same under another shape, which needs a view in C order. */
mpsx_status mpsx_metal_fold(const mpsx_view *view, int32_t rank, const int64_t *shape,
                            mpsx_metal_operand *operand);
mpsx_view mpsx_metal_view_of(const mpsx_metal_operand *operand);
int64_t mpsx_metal_kernel_bytes(const mpsx_metal_operand *operand);
bool mpsx_metal_lies_transposed(const mpsx_metal_operand *operand);

/* Settles the form that the kernel gets, staged if need be. Declines what MPS cannot hold. */
mpsx_status mpsx_metal_give_as(mpsx_metal_operand *operand, mpsx_dtype dtype, bool transposed,
                               mpsx_metal_alignment alignment);
/* The same in its own dtype, declining what would have to be staged. */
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

/* MPSDataTypeInvalid for dtypes that are kept from MPS. */
MPSDataType mpsx_metal_data_type(mpsx_dtype dtype);
const char *mpsx_metal_dtype_name(mpsx_dtype dtype);

/* The MPSNDArray over an operand that is not staged. Its memory keeps it for the next time. */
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

/* All that sets a kernel object up. It has no padding, since it is compared by its bytes. */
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

/* Makes the key "Class[form]", and declines unless the route allows it. */
__attribute__((format(printf, 4, 5))) mpsx_status mpsx_metal_claim(const mpsx_metal_plan *plan,
                                                                   mpsx_metal_key *key,
                                                                   mpsx_metal_class kind,
                                                                   const char *form, ...);

/* ---- call.m --------------------------------------------------------------------------------- */

typedef struct {
    mpsx_metal_key key;
    mpsx_metal_recipe recipe;
    mpsx_metal_operand sources[MPSX_METAL_MAX_SOURCES], out;
    int32_t source_count;
    const mpsx_metal_operand *addend; /* NULL, or added to `out` as it leaves scratch memory */
} mpsx_metal_call;

/* Plans a forward kernel, with the copies that its staged operands need. */
mpsx_status mpsx_metal_plan_call(mpsx_metal_plan *plan, const mpsx_metal_call *call);
/* The step alone, for arrays that are already made. */
mpsx_status mpsx_metal_add_forward_step(mpsx_metal_plan *plan, const mpsx_metal_call *call,
                                        NSArray<MPSNDArray *> *sources, MPSNDArray *out);
/* Plans the gradient of the first source of `forward`, all of whose operands are scratch, as
 * `gradient` and `result` are. The key is the gradient's. */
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
mpsx_status mpsx_metal_plan_quantized_matmul(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_dequantize(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_gather(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_gather_gradient(mpsx_metal_plan *plan, const mpsx_command *command);
mpsx_status mpsx_metal_plan_pad(mpsx_metal_plan *plan, const mpsx_command *command);

MPSX_MACOS_15_END
