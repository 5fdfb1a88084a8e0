# mpsx.h for Cython. The header's comments are the reference, and nothing here needs the GIL.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t


cdef extern from "mpsx.h" nogil:
    ctypedef bint c_bool "bool"

    enum:
        MPSX_ABI_VERSION
        MPSX_MAX_RANK
        MPSX_MAX_SOURCES
        MPSX_MAX_SCALARS
        MPSX_MAX_THREADS
        MPSX_MAX_COMMANDS

    enum:
        MPSX_OK
        MPSX_ERROR_VALUE
        MPSX_ERROR_TYPE
        MPSX_ERROR_INDEX
        MPSX_ERROR_BUFFER
        MPSX_ERROR_MEMORY
        MPSX_ERROR_MISUSE
        MPSX_ERROR_DEVICE
        MPSX_ERROR_DEVICE_LOST
        MPSX_ERROR_UNAVAILABLE
        MPSX_ERROR_COMPILE
        MPSX_ERROR_INTERRUPTED

    enum:
        MPSX_FLOAT32
        MPSX_FLOAT16
        MPSX_BFLOAT16
        MPSX_INT64
        MPSX_INT32
        MPSX_INT16
        MPSX_INT8
        MPSX_UINT64
        MPSX_UINT32
        MPSX_UINT16
        MPSX_UINT8
        MPSX_BOOL
        MPSX_INT4
        MPSX_UINT4

    enum:
        MPSX_SCHEME_NONE
        MPSX_SCHEME_AFFINE
        MPSX_SCHEME_LUT

    enum:
        MPSX_PRECISION_EXACT
        MPSX_PRECISION_FAST

    enum:
        MPSX_EDGE_ZERO
        MPSX_EDGE_CLAMP
        MPSX_EDGE_MIRROR
        MPSX_EDGE_MIRROR_WITH_EDGE
        MPSX_EDGE_CONSTANT

    enum:
        MPSX_ADD
        MPSX_MULTIPLY
        MPSX_SILU
        MPSX_GELU
        MPSX_GELU_TANH
        MPSX_SWIGLU

    enum:
        MPSX_REDUCE_SUM

    enum:
        MPSX_GRADIENT_GATHER
        MPSX_GRADIENT_STRIDED_SLICE
        MPSX_GRADIENT_MATMUL_PRIMARY
        MPSX_GRADIENT_MATMUL_SECONDARY
        MPSX_GRADIENT_ADD_PRIMARY
        MPSX_GRADIENT_ADD_SECONDARY
        MPSX_GRADIENT_MULTIPLY_PRIMARY
        MPSX_GRADIENT_MULTIPLY_SECONDARY

    enum:
        MPSX_STAGE_ENCODING
        MPSX_STAGE_COMMITTED
        MPSX_STAGE_COMPLETED
        MPSX_STAGE_ERROR
        MPSX_STAGE_COMPILED
        MPSX_STAGE_DISCARDED

    const int64_t MPSX_MAX_ARRAY_SIZE
    const int64_t MPSX_SLICE_DEFAULT

    ctypedef int32_t mpsx_status
    ctypedef int32_t mpsx_dtype
    ctypedef struct mpsx_device
    ctypedef struct mpsx_queue
    ctypedef struct mpsx_array
    ctypedef struct mpsx_kernel
    ctypedef struct mpsx_state
    ctypedef struct mpsx_command_buffer
    ctypedef struct mpsx_program

    # The library
    ctypedef c_bool (*mpsx_wait_hook)() noexcept nogil

    int32_t mpsx_abi_version()
    const char *mpsx_last_error()
    mpsx_wait_hook mpsx_set_wait_hook(mpsx_wait_hook hook)
    mpsx_status mpsx_add_library_directory(const char *path)
    const char *mpsx_cache_directory()
    mpsx_status mpsx_set_num_threads(int32_t count)
    mpsx_status mpsx_get_num_threads(int32_t *count)

    # Devices and queues
    mpsx_status mpsx_device_open(const char *name, mpsx_device **device)
    mpsx_status mpsx_device_count(const char *kind, int32_t *count)
    const char *mpsx_device_kind(const mpsx_device *device)
    int32_t mpsx_device_index(const mpsx_device *device)
    const char *mpsx_device_name(const mpsx_device *device)
    const char *mpsx_device_details(const mpsx_device *device)
    bint mpsx_device_shares_host_memory(const mpsx_device *device)
    int64_t mpsx_device_allocated_bytes(const mpsx_device *device)
    mpsx_status mpsx_device_synchronize(mpsx_device *device)
    mpsx_queue *mpsx_device_queue(mpsx_device *device)
    mpsx_status mpsx_queue_create(mpsx_device *device, mpsx_queue **queue)
    mpsx_status mpsx_queue_wrap(mpsx_device *device, void *native, mpsx_queue **queue)
    void mpsx_queue_release(mpsx_queue *queue)
    mpsx_device *mpsx_queue_device(const mpsx_queue *queue)
    void *mpsx_queue_native(const mpsx_queue *queue)

    # Arrays
    ctypedef struct mpsx_descriptor:
        mpsx_dtype dtype
        int32_t rank
        int64_t shape[MPSX_MAX_RANK]

    ctypedef struct mpsx_loan:
        void *data
        const int64_t *strides
        bint read_only
        void (*release)(void *context) noexcept nogil
        void *context

    const char *mpsx_dtype_name(mpsx_dtype dtype)
    int32_t mpsx_dtype_bits(mpsx_dtype dtype)
    mpsx_status mpsx_array_empty(mpsx_device *, const mpsx_descriptor *, mpsx_array **)
    mpsx_status mpsx_array_zeros(mpsx_device *, const mpsx_descriptor *, mpsx_array **)
    mpsx_status mpsx_array_wrap(
        mpsx_device *, const mpsx_descriptor *, const mpsx_loan *, mpsx_array **)
    mpsx_status mpsx_array_wrap_native(
        mpsx_device *, const mpsx_descriptor *, void *native, int64_t offset,
        const int64_t *strides, mpsx_array **)
    mpsx_status mpsx_array_native(const mpsx_array *, void **native, int64_t *offset)
    mpsx_status mpsx_array_view(
        mpsx_array *base, int32_t rank, const int64_t *shape, const int64_t *strides,
        int64_t offset, mpsx_array **)
    mpsx_status mpsx_array_reshape(mpsx_array *, int32_t rank, const int64_t *shape, mpsx_array **)
    mpsx_status mpsx_array_transpose(mpsx_array *base, const int32_t *axes, mpsx_array **)
    mpsx_status mpsx_array_reinterpret(mpsx_array *base, mpsx_dtype dtype, mpsx_array **)
    void mpsx_array_retain(mpsx_array *array)
    void mpsx_array_release(mpsx_array *array)
    mpsx_device *mpsx_array_device(const mpsx_array *array)
    mpsx_dtype mpsx_array_dtype(const mpsx_array *array)
    int32_t mpsx_array_rank(const mpsx_array *array)
    const int64_t *mpsx_array_shape(const mpsx_array *array)
    const int64_t *mpsx_array_strides(const mpsx_array *array)
    int64_t mpsx_array_size(const mpsx_array *array)
    bint mpsx_array_is_read_only(const mpsx_array *array)
    void *mpsx_array_data(const mpsx_array *array)
    mpsx_status mpsx_array_synchronize(mpsx_array *array)
    mpsx_status mpsx_array_check_written(mpsx_array *array)
    mpsx_status mpsx_array_export(mpsx_array *array, void *stream)
    mpsx_status mpsx_array_read(mpsx_array *array, void *values, size_t size)
    mpsx_status mpsx_array_write(mpsx_array *array, const void *values, size_t size)

    # Kernels
    ctypedef struct mpsx_quantization:
        int32_t scheme
        mpsx_dtype dtype
        bint has_zero_point
        bint has_min_value
        bint implicit_zero_point
        bint has_scale
        bint has_vector_axis
        int32_t vector_axis
        int32_t block_rank
        int64_t block_shape[MPSX_MAX_RANK]

    ctypedef struct mpsx_weight:
        const mpsx_quantization *quantization
        mpsx_array **arrays
        int32_t array_count

    ctypedef struct mpsx_slice:
        int64_t start, stop, step

    ctypedef struct mpsx_scalar:
        mpsx_dtype dtype
        double real "value.real"
        int64_t integer "value.integer"
        uint64_t natural "value.natural"

    ctypedef struct mpsx_padding:
        int32_t rank
        bint trailing
        int64_t before[MPSX_MAX_RANK]
        int64_t after[MPSX_MAX_RANK]
        int32_t edge_mode
        mpsx_scalar fill_value
        const mpsx_scalar *fill_values
        int64_t fill_value_count

    ctypedef struct mpsx_rotation:
        double base
        bint interleaved
        int64_t dimensions
        double factor, low_frequency_factor, high_frequency_factor
        int64_t original_context
        const float *divisors
        int64_t divisor_count

    ctypedef struct mpsx_integer_division:
        uint16_t divisor, recip, addend, shift

    ctypedef struct mpsx_custom_kernel_info:
        uint16_t clip_origin[4]
        uint16_t clip_size[4]
        uint16_t destination_feature_channels, dest_image_array_size, source_image_count
        uint16_t threadgroup_size, subbatch_index, subbatch_stride
        mpsx_integer_division idiv

    ctypedef struct mpsx_custom:
        const char *source
        const char *entry_point
        void *function
        void (*release)(void *context) noexcept nogil
        void *context
        const mpsx_scalar *scalars
        int32_t scalar_count
        bint wants_info
        const mpsx_custom_kernel_info *info
        const mpsx_descriptor *result
        int64_t grid[3]
        int32_t threadgroup[3]

    void mpsx_kernel_retain(mpsx_kernel *kernel)
    void mpsx_kernel_release(mpsx_kernel *kernel)
    mpsx_status mpsx_kernel_set_label(mpsx_kernel *kernel, const char *label)
    mpsx_status mpsx_kernel_identity(mpsx_kernel **)
    mpsx_status mpsx_kernel_reshape(int32_t rank, const int64_t *shape, mpsx_kernel **)
    mpsx_status mpsx_kernel_matmul(double alpha, double beta, mpsx_kernel **)
    mpsx_status mpsx_kernel_quantized_matmul(
        const mpsx_quantization *left, const mpsx_quantization *right, double alpha,
        int32_t precision, mpsx_kernel **)
    mpsx_status mpsx_weight_describe(const mpsx_weight *, mpsx_descriptor *)
    mpsx_status mpsx_kernel_linear(
        const mpsx_weight *, mpsx_array *bias, int32_t precision, mpsx_kernel **)
    mpsx_status mpsx_kernel_dequantize(const mpsx_quantization *, mpsx_kernel **)
    mpsx_status mpsx_kernel_lut_dequantize(mpsx_kernel **)
    mpsx_status mpsx_kernel_vector_lut_dequantize(int32_t vector_axis, mpsx_kernel **)
    mpsx_status mpsx_kernel_gather(int32_t axis, mpsx_kernel **)
    mpsx_status mpsx_kernel_strided_slice(const mpsx_slice *, int32_t count, mpsx_kernel **)
    mpsx_status mpsx_kernel_pad(const mpsx_padding *, mpsx_kernel **)
    mpsx_status mpsx_kernel_elementwise(int32_t function, mpsx_kernel **)
    mpsx_status mpsx_kernel_reduce(
        int32_t reduction, const int32_t *axes, int32_t axis_count, bint keep_axes, mpsx_kernel **)
    mpsx_status mpsx_kernel_rms_norm(int32_t, const int64_t *shape, double epsilon, mpsx_kernel **)
    mpsx_status mpsx_kernel_layer_norm(
        int32_t, const int64_t *shape, double epsilon, mpsx_kernel **)
    mpsx_status mpsx_kernel_softmax(int32_t axis, mpsx_kernel **)
    mpsx_status mpsx_kernel_argmax(int32_t axis, bint keep_axis, mpsx_kernel **)
    mpsx_status mpsx_kernel_rope(const mpsx_rotation *, mpsx_kernel **)
    mpsx_status mpsx_kernel_embedding(const mpsx_weight *, mpsx_kernel **)
    mpsx_status mpsx_kernel_scatter(int32_t axis, mpsx_kernel **)
    mpsx_status mpsx_kernel_attention(double scale, bint causal, mpsx_kernel **)
    mpsx_status mpsx_kernel_gradient(int32_t gradient, mpsx_kernel **)
    mpsx_integer_division mpsx_integer_division_find(uint16_t divisor)
    mpsx_status mpsx_kernel_custom(mpsx_device *, const mpsx_custom *, mpsx_kernel **)
    mpsx_status mpsx_kernel_describe_result(
        const mpsx_kernel *, mpsx_array **sources, int32_t count, mpsx_state *, mpsx_descriptor *)
    mpsx_status mpsx_state_create(
        mpsx_kernel *, mpsx_array **sources, int32_t count, mpsx_command_buffer *temporary_on,
        mpsx_state **)
    void mpsx_state_release(mpsx_state *state)

    # Command buffers
    mpsx_status mpsx_command_buffer_create(mpsx_queue *queue, mpsx_command_buffer **)
    void mpsx_command_buffer_release(mpsx_command_buffer *buffer)
    mpsx_device *mpsx_command_buffer_device(const mpsx_command_buffer *buffer)
    mpsx_status mpsx_encode(
        mpsx_command_buffer *, mpsx_kernel *, mpsx_array **sources, int32_t count, mpsx_array *out)
    mpsx_status mpsx_encode_with_state(
        mpsx_command_buffer *, mpsx_kernel *, mpsx_array **sources, int32_t count, mpsx_array *out,
        mpsx_state *)
    mpsx_status mpsx_encode_gradient(
        mpsx_command_buffer *, mpsx_kernel *, mpsx_array **sources, int32_t count,
        mpsx_array *gradient, mpsx_state *, mpsx_array *out, bint accumulate)
    mpsx_status mpsx_command_buffer_commit(mpsx_command_buffer *buffer)
    mpsx_status mpsx_command_buffer_wait(mpsx_command_buffer *buffer)
    mpsx_status mpsx_command_buffer_discard(mpsx_command_buffer *buffer)
    int32_t mpsx_command_buffer_stage(mpsx_command_buffer *buffer)
    double mpsx_command_buffer_device_time(mpsx_command_buffer *buffer)

    # Programs
    ctypedef struct mpsx_profile_entry:
        const char *op
        const char *label
        char implementation[176]
        double seconds

    mpsx_status mpsx_command_buffer_compile(mpsx_command_buffer *buffer, mpsx_program **)
    void mpsx_program_release(mpsx_program *program)
    mpsx_status mpsx_program_commit(mpsx_program *program)
    mpsx_status mpsx_program_encode_native(mpsx_program *program, void *native)
    mpsx_status mpsx_program_wait(mpsx_program *program)
    mpsx_status mpsx_program_run(mpsx_program *program)
    double mpsx_program_device_time(mpsx_program *program)
    int64_t mpsx_program_command_count(const mpsx_program *program)
    mpsx_status mpsx_program_profile(mpsx_program *program, mpsx_profile_entry *, int64_t count)
