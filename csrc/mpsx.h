/* The mpsx C ABI: encode array kernels onto command buffers on Metal, CUDA or the CPU.
 *
 * Errors     A call that can fail returns an mpsx_status and leaves its results alone on failure.
 *            mpsx_last_error() then has the cause. Nothing aborts.
 * Ownership  A handle returned through a result pointer is the caller's to release, once.
 *            Releasing NULL does nothing. Handles keep alive whatever they depend on, so release
 *            them in any order, also while work is running. Devices live as long as the process.
 * Threads    Devices, queues, arrays, kernels, states and programs may be shared. A second thread
 *            that enters a command buffer which is in use gets MPSX_ERROR_MISUSE.
 * Axes       Shapes, strides and axes are in NumPy's order. Strides count elements.
 * Getters    Calls that return a value directly give 0, NULL or a time of NaN for a NULL handle.
 * Structs    Are read during the call and not kept, nor is any list or text that they point to.
 * Versions   Later ones add functions and enum members, so expect a status or stage that you do not
 *            know. Structs never grow: a new option comes with a new function.
 */
#ifndef MPSX_H
#define MPSX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MPSX_API __attribute__((visibility("default")))

/* Grows when functions are added. What a version offers never changes. */
#define MPSX_ABI_VERSION 2

#define MPSX_MAX_RANK 16

/* Later versions may raise these limits, and never lower them. */
#define MPSX_MAX_SOURCES 16
#define MPSX_MAX_SCALARS 12
#define MPSX_MAX_THREADS 1024
#define MPSX_MAX_COMMANDS (1 << 22)
/* Bounds the elements of an array, and the bytes that it spans. */
#define MPSX_MAX_ARRAY_SIZE (INT64_C(1) << 44)

typedef struct mpsx_device mpsx_device;
typedef struct mpsx_queue mpsx_queue;
typedef struct mpsx_array mpsx_array;
typedef struct mpsx_kernel mpsx_kernel;
typedef struct mpsx_state mpsx_state;
typedef struct mpsx_command_buffer mpsx_command_buffer;
typedef struct mpsx_program mpsx_program;

/* ---- The library ---------------------------------------------------------------------------- */

typedef int32_t mpsx_status;
enum {
    MPSX_OK = 0,
    MPSX_ERROR_VALUE = 1,        /* a shape, device, parameter or limit */
    MPSX_ERROR_TYPE = 2,         /* a dtype, or the number of sources */
    MPSX_ERROR_INDEX = 3,        /* an index out of range, found when the work ran */
    MPSX_ERROR_BUFFER = 4,       /* memory that cannot be shared */
    MPSX_ERROR_MEMORY = 5,       /* an allocation failed */
    MPSX_ERROR_MISUSE = 6,       /* a call out of order, such as a second commit */
    MPSX_ERROR_DEVICE = 7,       /* the device failed this work, and goes on */
    MPSX_ERROR_DEVICE_LOST = 8,  /* the device can run nothing more in this process */
    MPSX_ERROR_UNAVAILABLE = 9,  /* a device, driver or library is absent */
    MPSX_ERROR_COMPILE = 10,     /* kernel source did not compile; the message has the log */
    MPSX_ERROR_INTERRUPTED = 11, /* the wait hook ended a wait or a profile */
};

MPSX_API int32_t mpsx_abi_version(void);

/* Why this thread's last failed call failed. Valid until its next call. */
MPSX_API const char *mpsx_last_error(void);

/* Every wait calls `hook` about 20 times a second, on the waiting thread. If it returns true, the
 * wait fails with MPSX_ERROR_INTERRUPTED and the work goes on. A process has one hook, which the
 * Python package sets for Ctrl-C. This returns the previous one, or NULL: call it from yours. */
typedef bool (*mpsx_wait_hook)(void);
MPSX_API mpsx_wait_hook mpsx_set_wait_hook(mpsx_wait_hook hook);

/* Adds a directory in which to look for NVRTC and cuBLAS before the system's own. */
MPSX_API mpsx_status mpsx_add_library_directory(const char *path);

/* Where compiled kernels and check records are kept: MPSX_CACHE_DIR, or the user's cache
 * directory. NULL if there is neither. It may not exist yet. Valid until this thread asks again. */
MPSX_API const char *mpsx_cache_directory(void);

/* The CPU device's threads. The default is MPSX_NUM_THREADS, or the cores this process may use. */
MPSX_API mpsx_status mpsx_set_num_threads(int32_t count);
MPSX_API mpsx_status mpsx_get_num_threads(int32_t *count);

/* ---- Devices and queues --------------------------------------------------------------------- */

/* `name` is "metal", "cuda", "cuda:1" or "cpu". NULL means MPSX_DEVICE, else the first present. */
MPSX_API mpsx_status mpsx_device_open(const char *name, mpsx_device **device);
/* Fails with MPSX_ERROR_UNAVAILABLE, and the reason, where there is no device of that kind. */
MPSX_API mpsx_status mpsx_device_count(const char *kind, int32_t *count);

MPSX_API const char *mpsx_device_kind(const mpsx_device *device);
MPSX_API int32_t mpsx_device_index(const mpsx_device *device);
MPSX_API const char *mpsx_device_name(const mpsx_device *device);
/* Lines of "key: value": the instruction set, driver version, OS build and the like. */
MPSX_API const char *mpsx_device_details(const mpsx_device *device);
/* Whether the host can address this device's arrays. */
MPSX_API bool mpsx_device_shares_host_memory(const mpsx_device *device);
/* Bytes that mpsx has allocated for live arrays and work; wrapped memory is not counted. */
MPSX_API int64_t mpsx_device_allocated_bytes(const mpsx_device *device);
/* Waits for all committed work, and reports a failure that no wait has reported. */
MPSX_API mpsx_status mpsx_device_synchronize(mpsx_device *device);
/* The default queue. It is borrowed: do not release it. */
MPSX_API mpsx_queue *mpsx_device_queue(mpsx_device *device);

MPSX_API mpsx_status mpsx_queue_create(mpsx_device *device, mpsx_queue **queue);
/* A queue over the caller's id<MTLCommandQueue>, which it retains, or CUstream, which must outlive
 * it. NULL is CUDA's default stream. */
MPSX_API mpsx_status mpsx_queue_wrap(mpsx_device *device, void *native, mpsx_queue **queue);
MPSX_API void mpsx_queue_release(mpsx_queue *queue);
MPSX_API mpsx_device *mpsx_queue_device(const mpsx_queue *queue);
/* Its id<MTLCommandQueue> or CUstream; NULL on the CPU. */
MPSX_API void *mpsx_queue_native(const mpsx_queue *queue);

/* ---- Arrays --------------------------------------------------------------------------------- */

/* 4-bit elements lie two to a byte, the even one in the low nibble. */
typedef int32_t mpsx_dtype;
enum mpsx_dtypes {
    MPSX_FLOAT32 = 1,
    MPSX_FLOAT16 = 2,
    MPSX_BFLOAT16 = 3,
    MPSX_INT64 = 4,
    MPSX_INT32 = 5,
    MPSX_INT16 = 6,
    MPSX_INT8 = 7,
    MPSX_UINT64 = 8,
    MPSX_UINT32 = 9,
    MPSX_UINT16 = 10,
    MPSX_UINT8 = 11,
    MPSX_BOOL = 12,
    MPSX_INT4 = 13,
    MPSX_UINT4 = 14,
};

/* NULL and 0 for a value that is no dtype. */
MPSX_API const char *mpsx_dtype_name(mpsx_dtype dtype);
MPSX_API int32_t mpsx_dtype_bits(mpsx_dtype dtype);
/* The dtype that two promote to, or 0 for a signed integer with uint64. Integers with floats give
 * the float's dtype, and two different floats give float32. Since version 2. */
MPSX_API mpsx_dtype mpsx_dtype_promote(mpsx_dtype a, mpsx_dtype b);

typedef struct {
    mpsx_dtype dtype;
    int32_t rank;
    int64_t shape[MPSX_MAX_RANK];
} mpsx_descriptor;

/* New arrays are in C order; each row of a 4-bit array starts on a byte. */
MPSX_API mpsx_status mpsx_array_empty(mpsx_device *device, const mpsx_descriptor *descriptor,
                                      mpsx_array **array);
MPSX_API mpsx_status mpsx_array_zeros(mpsx_device *device, const mpsx_descriptor *descriptor,
                                      mpsx_array **array);

/* A loan: memory that the caller lends to mpsx. `release`, if given, is called with `context` once
 * no array or work needs the memory. That happens on a thread that is inside an mpsx call, never on
 * a driver's. */
typedef struct {
    void *data;             /* the first element: a host address, or a device address on CUDA */
    const int64_t *strides; /* NULL for C order */
    bool read_only;
    void (*release)(void *context);
    void *context;
} mpsx_loan;

/* Fails with MPSX_ERROR_BUFFER where the device cannot share the memory, as when it is not aligned
 * to its elements. A failed call does not call `release`. */
MPSX_API mpsx_status mpsx_array_wrap(mpsx_device *device, const mpsx_descriptor *descriptor,
                                     const mpsx_loan *loan, mpsx_array **array);

/* An array over the caller's id<MTLBuffer>, which it retains, and which must have shared storage.
 * The first element is `offset` bytes in, and `strides` is NULL for C order. */
MPSX_API mpsx_status mpsx_array_wrap_native(mpsx_device *device, const mpsx_descriptor *descriptor,
                                            void *native, int64_t offset, const int64_t *strides,
                                            mpsx_array **array);
/* A Metal array's id<MTLBuffer>, valid while the array lives, and its first element's byte offset
 * there. This waits for nothing. */
MPSX_API mpsx_status mpsx_array_native(const mpsx_array *array, void **native, int64_t *offset);

/* Any view inside the memory of `base`, starting `offset` elements after it. */
MPSX_API mpsx_status mpsx_array_view(mpsx_array *base, int32_t rank, const int64_t *shape,
                                     const int64_t *strides, int64_t offset, mpsx_array **array);
/* One length may be -1. Fails where the result could not share memory with `base`. */
MPSX_API mpsx_status mpsx_array_reshape(mpsx_array *base, int32_t rank, const int64_t *shape,
                                        mpsx_array **array);
/* `axes` has one entry for each axis; NULL reverses them. */
MPSX_API mpsx_status mpsx_array_transpose(mpsx_array *base, const int32_t *axes,
                                          mpsx_array **array);
/* The same bytes as another dtype. Where the widths differ, the last axis changes length. */
MPSX_API mpsx_status mpsx_array_reinterpret(mpsx_array *base, mpsx_dtype dtype, mpsx_array **array);

MPSX_API void mpsx_array_retain(mpsx_array *array);
MPSX_API void mpsx_array_release(mpsx_array *array);

MPSX_API mpsx_device *mpsx_array_device(const mpsx_array *array);
MPSX_API mpsx_dtype mpsx_array_dtype(const mpsx_array *array);
MPSX_API int32_t mpsx_array_rank(const mpsx_array *array);
MPSX_API const int64_t *mpsx_array_shape(const mpsx_array *array);
MPSX_API const int64_t *mpsx_array_strides(const mpsx_array *array);
MPSX_API int64_t mpsx_array_size(const mpsx_array *array);
MPSX_API bool mpsx_array_is_read_only(const mpsx_array *array);
/* The first element's address. This waits for nothing: see mpsx_array_synchronize. */
MPSX_API void *mpsx_array_data(const mpsx_array *array);

/* Waits for committed work on the array's memory, on any queue, and reports a failure on its
 * device that no wait has reported. */
MPSX_API mpsx_status mpsx_array_synchronize(mpsx_array *array);
/* Fails with MPSX_ERROR_MISUSE if an uncommitted command buffer has yet to write the array. */
MPSX_API mpsx_status mpsx_array_check_written(mpsx_array *array);
/* Hands a CUDA array to another library: later work on `stream` runs after committed work on the
 * array, and the host does not wait, unless the stream is being captured into a graph. A stream of
 * (void *)-1 orders nothing, as in DLPack. On other devices it is mpsx_array_synchronize. */
MPSX_API mpsx_status mpsx_array_export(mpsx_array *array, void *stream);

/* Copy to and from `size` bytes of host memory in C order, with one byte for each 4-bit element.
 * Both synchronize first, and reading also makes the check above. */
MPSX_API mpsx_status mpsx_array_read(mpsx_array *array, void *values, size_t size);
MPSX_API mpsx_status mpsx_array_write(mpsx_array *array, const void *values, size_t size);

/* ---- Kernels -------------------------------------------------------------------------------- */
/* A kernel is an operation with its parameters, which never change. The comment on each
 * constructor gives its sources and its result. */

MPSX_API void mpsx_kernel_retain(mpsx_kernel *kernel);
MPSX_API void mpsx_kernel_release(mpsx_kernel *kernel);
/* Names the kernel in errors and profiles. Call it before the kernel's first use. */
MPSX_API mpsx_status mpsx_kernel_set_label(mpsx_kernel *kernel, const char *label);

/* x: a copy, converted to the destination's dtype. Floats round to nearest even; floats become
 * integers by truncation, saturating, with NaN as 0; integers wrap; nonzero is true. */
MPSX_API mpsx_status mpsx_kernel_identity(mpsx_kernel **kernel);
/* x: the same, read in C order into `shape`, of which one length may be -1. */
MPSX_API mpsx_status mpsx_kernel_reshape(int32_t rank, const int64_t *shape, mpsx_kernel **kernel);

/* a, b[, c]: alpha * (a @ b) + beta * c. */
MPSX_API mpsx_status mpsx_kernel_matmul(double alpha, double beta, mpsx_kernel **kernel);

typedef int32_t mpsx_scheme;
enum { MPSX_SCHEME_NONE = 0, MPSX_SCHEME_AFFINE = 1, MPSX_SCHEME_LUT = 2 };

/* How codes (quantized integers) become floats, and which "extras" (arrays) follow the codes:
 *   affine  scale[, zero_point][, min_value]   scale * (q - zero_point) + min_value
 *   LUT     table[, scale]                     table[..., q] * scale
 * An extra has the rank of the codes, and one entry for each block of them. */
typedef struct {
    mpsx_scheme scheme;
    mpsx_dtype dtype; /* of the codes: 4 or 8 bits */
    bool has_zero_point;
    bool has_min_value;
    bool implicit_zero_point; /* int4 only: each nibble holds its value + 8 */
    bool has_scale;           /* LUT only */
    bool has_vector_axis;     /* LUT only: each table entry is a vector along `vector_axis` */
    int32_t vector_axis;
    int32_t block_rank; /* 0 where the blocks divide every axis evenly */
    int64_t block_shape[MPSX_MAX_RANK];
} mpsx_quantization;

typedef int32_t mpsx_precision;
enum {
    MPSX_PRECISION_EXACT = 0,
    MPSX_PRECISION_FAST = 1, /* activations may be rounded to 8 bits, in blocks of at most 32 */
};

/* a, b, a's extras, b's extras: alpha * (a @ b). `left` or `right` is NULL for plain floats. */
MPSX_API mpsx_status mpsx_kernel_quantized_matmul(const mpsx_quantization *left,
                                                  const mpsx_quantization *right, double alpha,
                                                  mpsx_precision precision, mpsx_kernel **kernel);

/* A matrix that a kernel holds and reads each time it runs. */
typedef struct {
    const mpsx_quantization *quantization; /* NULL for plain floats */
    mpsx_array *const *arrays;             /* the values or codes, then the extras */
    int32_t array_count;
} mpsx_weight;

/* Checks that a weight's arrays, of any rank, agree, and describes it as dequantized. */
MPSX_API mpsx_status mpsx_weight_describe(const mpsx_weight *weight, mpsx_descriptor *descriptor);

/* x[, residual]: x @ weight.T + bias + residual, for an (N, K) weight. `bias` may be NULL. */
MPSX_API mpsx_status mpsx_kernel_linear(const mpsx_weight *weight, mpsx_array *bias,
                                        mpsx_precision precision, mpsx_kernel **kernel);

/* q, its extras: the floats that they stand for. */
MPSX_API mpsx_status mpsx_kernel_dequantize(const mpsx_quantization *quantization,
                                            mpsx_kernel **kernel);
/* q, table: the same, for codes of any 4- or 8-bit dtype. */
MPSX_API mpsx_status mpsx_kernel_lut_dequantize(mpsx_kernel **kernel);
MPSX_API mpsx_status mpsx_kernel_vector_lut_dequantize(int32_t vector_axis, mpsx_kernel **kernel);

/* data, indices: numpy.take. */
MPSX_API mpsx_status mpsx_kernel_gather(int32_t axis, mpsx_kernel **kernel);

/* data, indices: numpy.take_along_axis, where the other axes broadcast. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_gather_along(int32_t axis, mpsx_kernel **kernel);

/* As a Python slice; MPSX_SLICE_DEFAULT stands for None. */
#define MPSX_SLICE_DEFAULT INT64_MIN
typedef struct {
    int64_t start, stop, step;
} mpsx_slice;

/* x: x[slices[0], slices[1], ...]. */
MPSX_API mpsx_status mpsx_kernel_strided_slice(const mpsx_slice *slices, int32_t count,
                                               mpsx_kernel **kernel);

typedef int32_t mpsx_edge_mode;
enum {
    MPSX_EDGE_ZERO = 0,
    MPSX_EDGE_CLAMP = 1,
    MPSX_EDGE_MIRROR = 2,
    MPSX_EDGE_MIRROR_WITH_EDGE = 3,
    MPSX_EDGE_CONSTANT = 4,
};

/* A number that keeps all 64 bits of an integer. `dtype` picks the member: `real` for the float
 * types, `natural` for the unsigned ones and bool, `integer` for the signed ones. */
typedef struct {
    mpsx_dtype dtype;
    union {
        double real;
        int64_t integer;
        uint64_t natural;
    } value;
} mpsx_scalar;

typedef struct {
    int32_t rank;  /* entries in `before` and `after` */
    bool trailing; /* they are for the last `rank` axes, not one for every axis */
    int64_t before[MPSX_MAX_RANK];
    int64_t after[MPSX_MAX_RANK];
    mpsx_edge_mode edge_mode;
    mpsx_scalar fill_value;
    const mpsx_scalar *fill_values; /* NULL, or one for each index of the result's last axis */
    int64_t fill_value_count;
} mpsx_padding;

/* x: numpy.pad. */
MPSX_API mpsx_status mpsx_kernel_pad(const mpsx_padding *padding, mpsx_kernel **kernel);

/* Those after MPSX_SWIGLU are since version 2. From MPSX_SUBTRACT on, each is the function of that
 * name in the Array API standard. Integers wrap, and give 0 when divided by 0. */
typedef int32_t mpsx_elementwise;
enum mpsx_elementwise_functions {
    MPSX_ADD = 0,
    MPSX_MULTIPLY = 1,
    MPSX_SILU = 2,
    MPSX_GELU = 3,
    MPSX_GELU_TANH = 4,
    MPSX_SWIGLU = 5, /* gate, up: silu(gate) * up */
    MPSX_TANH = 6,
    MPSX_RELU = 7,
    MPSX_SIGMOID = 8,
    MPSX_SUBTRACT = 9,
    MPSX_DIVIDE = 10,
    MPSX_FLOOR_DIVIDE = 11,
    MPSX_REMAINDER = 12,
    MPSX_POW = 13,
    MPSX_MAXIMUM = 14,
    MPSX_MINIMUM = 15,
    MPSX_CLIP = 16,  /* x, least, greatest */
    MPSX_WHERE = 17, /* condition, x, y */
    MPSX_NEGATIVE = 18,
    MPSX_POSITIVE = 19,
    MPSX_ABS = 20,
    MPSX_SIGN = 21,
    MPSX_SQUARE = 22,
    MPSX_RECIPROCAL = 23,
    MPSX_SQRT = 24,
    MPSX_ROUND = 25,
    MPSX_FLOOR = 26,
    MPSX_CEIL = 27,
    MPSX_TRUNC = 28,
    MPSX_COPYSIGN = 29,
    MPSX_HYPOT = 30,
    MPSX_EXP = 31,
    MPSX_EXPM1 = 32,
    MPSX_LOG = 33,
    MPSX_LOG1P = 34,
    MPSX_LOG2 = 35,
    MPSX_LOG10 = 36,
    MPSX_LOGADDEXP = 37,
    MPSX_SIN = 38,
    MPSX_COS = 39,
    MPSX_TAN = 40,
    MPSX_ASIN = 41,
    MPSX_ACOS = 42,
    MPSX_ATAN = 43,
    MPSX_ATAN2 = 44,
    MPSX_SINH = 45,
    MPSX_COSH = 46,
    MPSX_ASINH = 47,
    MPSX_ACOSH = 48,
    MPSX_ATANH = 49,
    MPSX_ERF = 50,
    MPSX_EQUAL = 51,
    MPSX_NOT_EQUAL = 52,
    MPSX_LESS = 53,
    MPSX_LESS_EQUAL = 54,
    MPSX_GREATER = 55,
    MPSX_GREATER_EQUAL = 56,
    MPSX_ISNAN = 57,
    MPSX_ISINF = 58,
    MPSX_ISFINITE = 59,
    MPSX_SIGNBIT = 60,
    MPSX_LOGICAL_AND = 61,
    MPSX_LOGICAL_OR = 62,
    MPSX_LOGICAL_XOR = 63,
    MPSX_LOGICAL_NOT = 64,
    MPSX_BITWISE_AND = 65,
    MPSX_BITWISE_OR = 66,
    MPSX_BITWISE_XOR = 67,
    MPSX_BITWISE_INVERT = 68,
    MPSX_BITWISE_LEFT_SHIFT = 69,
    MPSX_BITWISE_RIGHT_SHIFT = 70,
};
/* The function's arguments, which broadcast, and promote as by mpsx_dtype_promote. But floats of
 * several dtypes give a new result the dtype of the first. */
MPSX_API mpsx_status mpsx_kernel_elementwise(mpsx_elementwise function, mpsx_kernel **kernel);

/* The same, where some arguments are fixed numbers, and the sources are the rest. `numbers` has an
 * entry for each of the `count` arguments, with a dtype of 0 for a source. A number takes the
 * sources' dtype, which must hold it; but a float makes float32 of integers, and an integer makes
 * int64 of bools. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_elementwise_with_numbers(mpsx_elementwise function,
                                                          const mpsx_scalar *numbers, int32_t count,
                                                          mpsx_kernel **kernel);

typedef int32_t mpsx_reduction;
enum mpsx_reductions {
    MPSX_REDUCE_SUM = 0,  /* integers and bools give int64, or uint64 if they are unsigned */
    MPSX_REDUCE_MAX = 1,  /* of at least one element; a NaN wins */
    MPSX_REDUCE_MIN = 2,  /* likewise */
    MPSX_REDUCE_PROD = 3, /* with the dtypes of a sum */
    MPSX_REDUCE_MEAN = 4, /* integers and bools give float32 */
    MPSX_REDUCE_ALL = 5,  /* bool: whether all are nonzero */
    MPSX_REDUCE_ANY = 6,
};
/* x, reduced over `axis_count` different axes, or over all of them if `axes` is NULL. With
 * `keep_axes`, those stay with length 1. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_reduce(mpsx_reduction reduction, const int32_t *axes,
                                        int32_t axis_count, bool keep_axes, mpsx_kernel **kernel);

/* x[, weight] and x[, weight[, bias]], normalized over the last `rank` axes, whose lengths must be
 * `shape`. With a rank of 0 it is the last axis, of any length. */
MPSX_API mpsx_status mpsx_kernel_rms_norm(int32_t rank, const int64_t *shape, double epsilon,
                                          mpsx_kernel **kernel);
MPSX_API mpsx_status mpsx_kernel_layer_norm(int32_t rank, const int64_t *shape, double epsilon,
                                            mpsx_kernel **kernel);
/* x */
MPSX_API mpsx_status mpsx_kernel_softmax(int32_t axis, mpsx_kernel **kernel);
/* x; since version 2 */
MPSX_API mpsx_status mpsx_kernel_log_softmax(int32_t axis, mpsx_kernel **kernel);
/* x: int64, or int32 if the destination is. The first maximum wins, and NaN is the greatest. */
MPSX_API mpsx_status mpsx_kernel_argmax(int32_t axis, bool keep_axis, mpsx_kernel **kernel);
/* x; since version 2. The same for the first minimum, where NaN is the least. */
MPSX_API mpsx_status mpsx_kernel_argmin(int32_t axis, bool keep_axis, mpsx_kernel **kernel);

typedef struct {
    double base;
    bool interleaved;   /* pairs are (2i, 2i + 1), not (i, i + dimensions / 2) */
    int64_t dimensions; /* how many of the last axis rotate; 0 for all */
    /* Llama 3's frequency scaling, where `original_context` is not 0. Otherwise `factor`, unless it
     * is 0, divides every frequency. */
    double factor, low_frequency_factor, high_frequency_factor;
    int64_t original_context;
    const float *divisors; /* NULL, or a further divisor for each pair's frequency */
    int64_t divisor_count;
} mpsx_rotation;

/* x (..., D), integer positions that broadcast to (...): rotary position embedding. */
MPSX_API mpsx_status mpsx_kernel_rope(const mpsx_rotation *rotation, mpsx_kernel **kernel);

/* indices: those rows of an (N, D) weight. A negative index is out of range. */
MPSX_API mpsx_status mpsx_kernel_embedding(const mpsx_weight *weight, mpsx_kernel **kernel);

/* values, indices (I,): slice i of `values` along `axis` replaces slice indices[i] of the
 * destination, and the rest of it is left alone. Of repeated indices the last wins. */
MPSX_API mpsx_status mpsx_kernel_scatter(int32_t axis, mpsx_kernel **kernel);

/* q (..., H, T, D), k (..., G, S, D), v (..., G, S, E)[, positions][, mask]:
 * softmax(scale * q @ k.mT) @ v, where H / G neighbouring heads share keys and values. A `scale` of
 * NaN means 1 / sqrt(D).
 *
 * `positions` is integers that broadcast to (..., T), and query t sees keys 0 to positions[t].
 * Without them it sees keys 0 to t if `causal`, and else all. `mask` broadcasts to (..., H, T, S).
 * It is bool, where false hides a key, or floats to add to the scores, where -inf does. A query
 * that sees no key gives zeros. Masks are since version 2. */
MPSX_API mpsx_status mpsx_kernel_attention(double scale, bool causal, mpsx_kernel **kernel);

/* The same, where a query sees only the `window` keys that end at its position, and each score
 * becomes softcap * tanh(score / softcap) before the mask. 0 turns either off. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_local_attention(double scale, bool causal, int64_t window,
                                                 double softcap, mpsx_kernel **kernel);

/* q (..., H, T, D), k (N, G, L, D), v (N, G, L, E), tables (..., W), positions[, mask]: the same,
 * over a cache of N blocks of L keys, where L is a multiple of 16. `tables` is int32 or int64, and
 * a sequence's key s lies in block tables[..., s / L]. Entries before the first key or after the
 * last that a sequence's positions and window allow may hold anything. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_paged_attention(double scale, int64_t window, double softcap,
                                                 mpsx_kernel **kernel);

typedef struct {
    double temperature; /* 0 takes the first of the greatest logits */
    int64_t top_k;      /* 0 or less for no limit */
    double top_p, min_p;
} mpsx_sampling;

/* logits (..., V), seeds, positions[, temperature[, top_k[, top_p[, min_p]]]]: for each row, a
 * column drawn from softmax(logits / temperature), as int64, or int32 if the destination is. The
 * other sources broadcast to (...), and an optional one replaces that member of `sampling`.
 *
 * Columns below the top_k greatest are dropped; then those for which the greater ones hold top_p of
 * the remaining probability; then those less likely than min_p times the likeliest. A draw depends
 * only on its row and its integer seed and position. The result is -1 for a row that has a NaN or
 * +inf, or is all -inf, or whose settings are out of range. Since version 2. */
MPSX_API mpsx_status mpsx_kernel_sample(const mpsx_sampling *sampling, mpsx_kernel **kernel);

/* x (..., K), integer indices that broadcast with (...): each row of x times the transpose of the
 * matrix that its index picks from an (E, N, K) weight. A negative index is out of range. Since
 * version 2. */
MPSX_API mpsx_status mpsx_kernel_indexed_linear(const mpsx_weight *weight, mpsx_precision precision,
                                                mpsx_kernel **kernel);

/* ---- Kernels for images, since version 2 ---------------------------------------------------- */
/* The source x is floats (N, C, ...) or (C, ...), with any strides. Results are torch's. */

/* x[, weight[, bias]]: each of `groups` runs of channels is normalized. x must have its N, and the
 * others are (C,). `channels` is the C that x must have, or 0 for any. */
MPSX_API mpsx_status mpsx_kernel_group_norm(int64_t groups, int64_t channels, double epsilon,
                                            mpsx_kernel **kernel);

/* How a window slides over the last `rank` axes, of which there may be 1 or 2. */
typedef struct {
    int32_t rank;
    int64_t stride[3], dilation[3];
    int64_t before[3], after[3]; /* padding */
} mpsx_sliding;

typedef struct {
    mpsx_sliding sliding;
    int64_t groups;
    bool rectify;              /* negative results become 0 */
    bool transposed;           /* padding is then cut from the result */
    int64_t output_padding[3]; /* only if transposed: what is then added to the result's end */
} mpsx_convolution;

/* x[, residual]: the convolution, plus the bias, plus the residual, which broadcasts to the result.
 * The kernel holds the weight, (O, C / groups, ...) or if transposed (C, O / groups, ...), and the
 * bias, (O,) or NULL. It reads them each time that it runs. */
MPSX_API mpsx_status mpsx_kernel_convolution(const mpsx_convolution *convolution,
                                             mpsx_array *weight, mpsx_array *bias,
                                             mpsx_kernel **kernel);

typedef int32_t mpsx_pooling;
enum {
    MPSX_POOL_MAX = 0,          /* a NaN wins */
    MPSX_POOL_AVERAGE = 1,      /* padding counts as zeros */
    MPSX_POOL_INNER_AVERAGE = 2 /* padding does not count */
};
/* x: each window of `size` becomes one element. With `rounds_up`, the last window on an axis may
 * reach past the padding. */
MPSX_API mpsx_status mpsx_kernel_pooling(mpsx_pooling pooling, const int64_t *size,
                                         const mpsx_sliding *sliding, bool rounds_up,
                                         mpsx_kernel **kernel);

/* ---- Kernels for order and running totals, since version 2 ---------------------------------- */
/* These take any dtype of 8 bits or more. NaN is the greatest value, and the zeros are equal. */

/* x: the first `count` elements of each line along `axis` once it is sorted, or all for a count of
 * -1. Equal ones keep their order. With `gives_indices`, the result is where they were, as int64.
 * The axis must be shorter than 2^31. */
MPSX_API mpsx_status mpsx_kernel_sort(int32_t axis, bool descending, int64_t count,
                                      bool gives_indices, mpsx_kernel **kernel);
/* sorted (L,), values of its dtype: as int64, how many of `sorted` are less than each value, or
 * with `counts_equal`, no greater. */
MPSX_API mpsx_status mpsx_kernel_search_sorted(bool counts_equal, mpsx_kernel **kernel);

typedef int32_t mpsx_scan;
enum { MPSX_SCAN_SUM = 0, MPSX_SCAN_PRODUCT = 1 };
/* x: the running totals along `axis`, after a first of 0 or 1 if `includes_initial`. Floats keep
 * their dtype. Others become int64, or uint64 if unsigned, or the destination's integer dtype, and
 * wrap. */
MPSX_API mpsx_status mpsx_kernel_scan(mpsx_scan scan, int32_t axis, bool includes_initial,
                                      mpsx_kernel **kernel);

/* ---- Gradients and custom kernels ----------------------------------------------------------- */

/* Gradient kernels, for mpsx_encode_gradient. The parameters come from the forward pass's state. */
typedef int32_t mpsx_gradient;
enum {
    MPSX_GRADIENT_GATHER = 0,
    MPSX_GRADIENT_STRIDED_SLICE = 1,
    MPSX_GRADIENT_MATMUL_PRIMARY = 2,
    MPSX_GRADIENT_MATMUL_SECONDARY = 3,
    MPSX_GRADIENT_ADD_PRIMARY = 4,
    MPSX_GRADIENT_ADD_SECONDARY = 5,
    MPSX_GRADIENT_MULTIPLY_PRIMARY = 6,
    MPSX_GRADIENT_MULTIPLY_SECONDARY = 7,
};
MPSX_API mpsx_status mpsx_kernel_gradient(mpsx_gradient gradient, mpsx_kernel **kernel);

/* Apple's MPSIntegerDivisionParams: n / divisor is (n * recip + addend) >> shift for 16-bit n. */
typedef struct {
    uint16_t divisor, recip, addend, shift;
} mpsx_integer_division;
MPSX_API mpsx_integer_division mpsx_integer_division_find(uint16_t divisor);

/* Apple's MPSCustomKernelInfo: 40 bytes. The clip vectors are (x, y, slices, batch). */
typedef struct __attribute__((aligned(8))) {
    uint16_t clip_origin[4], clip_size[4];
    uint16_t destination_feature_channels, dest_image_array_size, source_image_count;
    uint16_t threadgroup_size, subbatch_index, subbatch_stride;
    mpsx_integer_division idiv;
} mpsx_custom_kernel_info;

/* The caller's own kernel. Its arguments are, in order: a pointer to each source, one to the
 * destination, each scalar, and the info if asked for. Arrays arrive in C order, and the
 * destination with the values that it had. CUDA passes scalars and the info by value, Metal as
 * `constant` references at successive buffer indices, and the CPU calls `function` once with the
 * address of each argument's data. A GPU runs whole threadgroups, so check the thread's index. */
typedef struct {
    const char *source, *entry_point;        /* Metal or CUDA */
    void (*function)(void *const *argument); /* the CPU */
    void (*release)(void *context);          /* optional; once no kernel or work needs it */
    void *context;
    const mpsx_scalar *scalars; /* each is passed as its dtype */
    int32_t scalar_count;
    bool wants_info;
    const mpsx_custom_kernel_info *info; /* NULL describes the destination as (N, H, W, C) */
    const mpsx_descriptor *result;       /* NULL: any destination; a new one is like source 0 */
    int64_t grid[3];                     /* threads; all 0 for one per result element */
    int32_t threadgroup[3];              /* all 0 for (256, 1, 1) */
} mpsx_custom;

/* Compiles now, for that device alone. A failed call does not call `release`. */
MPSX_API mpsx_status mpsx_kernel_custom(mpsx_device *device, const mpsx_custom *custom,
                                        mpsx_kernel **kernel);

/* Checks the sources and describes the result. Only gradient kernels read `state`. */
MPSX_API mpsx_status mpsx_kernel_describe_result(const mpsx_kernel *kernel,
                                                 mpsx_array *const *sources, int32_t source_count,
                                                 mpsx_state *state, mpsx_descriptor *result);

/* What a gradient needs of a forward pass: its parameters and shapes, never values. With
 * `temporary_on`, the state serves that command buffer alone. */
MPSX_API mpsx_status mpsx_state_create(mpsx_kernel *kernel, mpsx_array *const *sources,
                                       int32_t source_count, mpsx_command_buffer *temporary_on,
                                       mpsx_state **state);
MPSX_API void mpsx_state_release(mpsx_state *state);

/* ---- Command buffers ------------------------------------------------------------------------ */

typedef int32_t mpsx_stage;
enum {
    MPSX_STAGE_ENCODING = 0,
    MPSX_STAGE_COMMITTED = 1,
    MPSX_STAGE_COMPLETED = 2,
    MPSX_STAGE_ERROR = 3,
    MPSX_STAGE_COMPILED = 4,
    MPSX_STAGE_DISCARDED = 5,
};

MPSX_API mpsx_status mpsx_command_buffer_create(mpsx_queue *queue, mpsx_command_buffer **buffer);
/* Uncommitted work is discarded; committed work goes on. */
MPSX_API void mpsx_command_buffer_release(mpsx_command_buffer *buffer);
MPSX_API mpsx_device *mpsx_command_buffer_device(const mpsx_command_buffer *buffer);

/* Checks and records one command. A failure leaves the command buffer as it was. */
MPSX_API mpsx_status mpsx_encode(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                                 mpsx_array *const *sources, int32_t source_count, mpsx_array *out);
/* The same, and fills `state`, which the same kind of kernel must have made. */
MPSX_API mpsx_status mpsx_encode_with_state(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                                            mpsx_array *const *sources, int32_t source_count,
                                            mpsx_array *out, mpsx_state *state);
/* `sources` are the forward pass's, and `gradient` has the shape of its result. */
MPSX_API mpsx_status mpsx_encode_gradient(mpsx_command_buffer *buffer, mpsx_kernel *kernel,
                                          mpsx_array *const *sources, int32_t source_count,
                                          mpsx_array *gradient, mpsx_state *state, mpsx_array *out,
                                          bool accumulate);

/* Starts the work, once. It may run small CPU work itself, and waits if its queue is far behind.
 * The wait reports failures of the run. If this fails, nothing has run and it may be retried. */
MPSX_API mpsx_status mpsx_command_buffer_commit(mpsx_command_buffer *buffer);
MPSX_API mpsx_status mpsx_command_buffer_wait(mpsx_command_buffer *buffer);
MPSX_API mpsx_status mpsx_command_buffer_discard(mpsx_command_buffer *buffer);
MPSX_API mpsx_stage mpsx_command_buffer_stage(mpsx_command_buffer *buffer);
/* Seconds on the device; NaN until the work is done. */
MPSX_API double mpsx_command_buffer_device_time(mpsx_command_buffer *buffer);

/* A direct call: runs one kernel on the default queue, after the committed work on its arrays, and
 * waits for it. If `*out` is NULL, it is set to a new array. Since version 2. */
MPSX_API mpsx_status mpsx_run(mpsx_device *device, mpsx_kernel *kernel, mpsx_array *const *sources,
                              int32_t source_count, mpsx_array **out);

/* ---- Programs ------------------------------------------------------------------------------- */

/* In place of a commit: lowers the commands once, to be run any number of times on that queue. */
MPSX_API mpsx_status mpsx_command_buffer_compile(mpsx_command_buffer *buffer,
                                                 mpsx_program **program);
MPSX_API void mpsx_program_release(mpsx_program *program);
MPSX_API mpsx_status mpsx_program_commit(mpsx_program *program);
/* In place of a commit: encodes one run into the caller's id<MTLCommandBuffer>, which must be of
 * the program's queue and have no encoder open. The caller must then commit that buffer. The run
 * counts as committed from then, and holds its memory until it is done. */
MPSX_API mpsx_status mpsx_program_encode_native(mpsx_program *program, void *native);
/* Waits for every commit so far. */
MPSX_API mpsx_status mpsx_program_wait(mpsx_program *program);
MPSX_API mpsx_status mpsx_program_run(mpsx_program *program);
/* Seconds on the device for the latest commit; NaN until that is done. */
MPSX_API double mpsx_program_device_time(mpsx_program *program);
MPSX_API int64_t mpsx_program_command_count(const mpsx_program *program);

typedef struct {
    const char *op, *label;   /* valid while the program lives; `label` may be NULL */
    char implementation[176]; /* the kernels that ran, joined by " + " */
    double seconds;
} mpsx_profile_entry;

/* Runs the program once, timing each command on its own. `count` is its command count, or with
 * traced kernels in it, mpsx_program_profile_count. The wait hook can end it between commands, and
 * then the later ones do not run. */
MPSX_API mpsx_status mpsx_program_profile(mpsx_program *program, mpsx_profile_entry *entries,
                                          int64_t count);

/* A step is one of the commands that a program's encodes became, after all rewriting. These four
 * are since version 2. */
MPSX_API int64_t mpsx_program_step_count(const mpsx_program *program);
/* The entries of its profile: one for each encode, but for a traced kernel's, one for each step. */
MPSX_API int64_t mpsx_program_profile_count(const mpsx_program *program);
/* Writes one line for people to read, cut to `size` bytes with its NUL. */
MPSX_API mpsx_status mpsx_program_explain_step(const mpsx_program *program, int64_t step,
                                               char *text, size_t size);
MPSX_API int64_t mpsx_program_temporary_bytes(const mpsx_program *program);

/* ---- Tracing, since version 2 ---------------------------------------------------------------- */
/* Between a trace's beginning and its end, what this thread commits is recorded and does not run.
 * The arrays that it makes are placeholders, which have no values: reading one, or any array from
 * before the trace, fails with MPSX_ERROR_MISUSE, and so does any use of one outside its trace. But
 * a new array that the host writes is a constant. */

MPSX_API mpsx_status mpsx_trace_begin(void);
MPSX_API bool mpsx_is_tracing(void);
/* A placeholder for the next argument, with the device, dtype, shape and strides of `like`. */
MPSX_API mpsx_status mpsx_trace_add_argument(const mpsx_array *like, mpsx_array **placeholder);

/* Ends the trace, also if it fails, and makes one kernel of the recorded work. There is at least
 * one result. The kernel's sources are the arguments, laid out as they were traced, and then an
 * array to receive each result but the last, which goes to `out`. It may write to arguments, and it
 * holds the arrays from before the trace that it reads and writes.
 *
 * `sibling` is NULL, or a traced kernel with which this one shares memory for temporaries. */
MPSX_API mpsx_status mpsx_trace_end(mpsx_array *const *results, int32_t result_count,
                                    mpsx_kernel *sibling, mpsx_kernel **kernel);
/* Ends this thread's trace, if there is one, and keeps nothing. */
MPSX_API void mpsx_trace_discard(void);
/* Whether a traced kernel writes to that source. */
MPSX_API bool mpsx_kernel_writes_source(const mpsx_kernel *kernel, int32_t source);

#ifdef __cplusplus
}
#endif

#endif
