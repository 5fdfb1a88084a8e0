/* Every specialization of the portable kernels. */
#ifndef MPSX_GPU_KERNEL_LIST_H
#define MPSX_GPU_KERNEL_LIST_H

#define MPSX_GPU_CODES(bits, lut) "#define BITS " #bits "\n#define LUT " #lut "\n"

/* In the order of mpsx_gpu_packed_variant. */
#define MPSX_GPU_PACKED_KERNELS(X, id, name, file, threads, defines)                               \
    X(id, "q4_" name, file, threads, MPSX_GPU_CODES(4, 0) defines)                                 \
    X(id##_Q8, "q8_" name, file, threads, MPSX_GPU_CODES(8, 0) defines)                            \
    X(id##_LUT4, "lut4_" name, file, threads, MPSX_GPU_CODES(4, 1) defines)                        \
    X(id##_LUT8, "lut8_" name, file, threads, MPSX_GPU_CODES(8, 1) defines)

/* For whole rows, and then the two launches for sliced ones. */
#define MPSX_GPU_NORMALIZE_KERNELS(X, id, name)                                                    \
    X(id, name, normalize, GROUP_THREADS, "#define KIND " #id "\n#define STAGE WHOLE\n")           \
    X(id##_MEASURE, name "_measure", normalize, GROUP_THREADS,                                     \
      "#define KIND " #id "\n#define STAGE MEASURE\n")                                             \
    X(id##_FINISH, name "_finish", normalize, GROUP_THREADS,                                       \
      "#define KIND " #id "\n#define STAGE FINISH\n")

/* X(identifier, name, file and entry point, threads, defines) */
/* clang-format off */
#define MPSX_GPU_KERNELS(X) \
    X(COPY, "copy", copy, GROUP_THREADS, "") \
    X(CONVERT, "convert", convert, GROUP_THREADS, "") \
    X(TRANSPOSE, "transpose", transpose, GROUP_THREADS, "") \
    X(PAD, "pad", pad, GROUP_THREADS, "") \
    X(MATMUL_SMALL, "matmul_small", matmul_small, GROUP_THREADS, "") \
    X(MATMUL_FINISH, "matmul_finish", matmul_finish, GROUP_THREADS, "") \
    X(AXPY, "axpy", matmul_axpy, GROUP_THREADS, "#define ROWS 1\n") \
    X(FEW_AXPY, "few_rows_axpy", matmul_axpy, GROUP_THREADS, "#define ROWS AXPY_ROWS\n") \
    X(GEMV, "gemv", matmul_dot, DOT_THREADS, "#define ROWS 1\n") \
    X(FEW_ROWS, "few_rows", matmul_dot, DOT_THREADS, "#define ROWS DOT_ROWS\n") \
    X(TILED, "matmul_tiled", matmul_tiled, TILED_THREADS, "") \
    X(TILED_CODEBOOK, "codebook_matmul_tiled", matmul_tiled_codebook, TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_GEMV, "gemv", matmul_dot_packed, DOT_THREADS, \
                            "#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_FEW_ROWS, "few_rows", matmul_dot_packed, DOT_THREADS, \
                            "#define ROWS DOT_ROWS\n") \
    X(USUAL_GEMV, "usual_q4_gemv", matmul_dot_packed, DOT_THREADS, \
      MPSX_GPU_CODES(4, 0) "#define USUAL 1\n#define ROWS 1\n") \
    X(USUAL_FEW_ROWS, "usual_q4_few_rows", matmul_dot_packed, DOT_THREADS, \
      MPSX_GPU_CODES(4, 0) "#define USUAL 1\n#define ROWS DOT_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_AXPY, "axpy", matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 0\n#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_FEW_AXPY, "few_rows_axpy", matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 0\n#define ROWS AXPY_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, BANDED_AXPY, "banded_axpy", matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 1\n#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, BANDED_FEW_AXPY, "banded_few_rows_axpy", matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 1\n#define ROWS AXPY_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_TILED, "matmul_tiled", matmul_tiled_packed, \
                            TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, UNPACK, "dequantize", dequantize_packed, GROUP_THREADS, "") \
    X(UNPACK_TABLES4, "lut4_tables_dequantize", dequantize_packed, GROUP_THREADS, \
      MPSX_GPU_CODES(4, 1) "#define BLOCK_TABLES 1\n") \
    X(UNPACK_TABLES8, "lut8_tables_dequantize", dequantize_packed, GROUP_THREADS, \
      MPSX_GPU_CODES(8, 1) "#define BLOCK_TABLES 1\n") \
    X(DEQUANTIZE, "dequantize", dequantize, GROUP_THREADS, "") \
    X(DEQUANTIZE_BANDS, "dequantize_bands", dequantize_bands, GROUP_THREADS, "") \
    X(LOOK_UP_VECTORS, "look_up_vectors", look_up_vectors, GROUP_THREADS, "") \
    X(GATHER, "gather", gather, GROUP_THREADS, "") \
    X(GATHER_GRADIENT, "gather_gradient", gather_gradient, GROUP_THREADS, "") \
    X(SCATTER, "scatter", scatter, GROUP_THREADS, "") \
    X(SORT_INDICES, "sort_indices", sort_indices, GROUP_THREADS, "") \
    X(MERGE_INDICES, "merge_indices", merge_indices, GROUP_THREADS, "") \
    X(FLAG_REPEATS, "flag_repeats", flag_repeats, GROUP_THREADS, "") \
    X(CHECK_INDICES, "check_indices", check_indices, GROUP_THREADS, "") \
    X(CLEAR_FAULTED, "clear_faulted", clear_faulted, GROUP_THREADS, "") \
    X(ELEMENTWISE, "elementwise", elementwise, GROUP_THREADS, "") \
    X(INTEGER_ARITHMETIC, "integer_arithmetic", integer_arithmetic, GROUP_THREADS, "") \
    X(ROPE, "rope", rope, GROUP_THREADS, "") \
    X(SUM, "sum", sum, GROUP_THREADS, "") \
    MPSX_GPU_NORMALIZE_KERNELS(X, RMS_NORM, "rms_norm") \
    MPSX_GPU_NORMALIZE_KERNELS(X, LAYER_NORM, "layer_norm") \
    MPSX_GPU_NORMALIZE_KERNELS(X, SOFTMAX, "softmax") \
    X(ARGMAX, "argmax", argmax, GROUP_THREADS, "#define FINISH 0\n") \
    X(ARGMAX_FINISH, "argmax_finish", argmax, GROUP_THREADS, "#define FINISH 1\n") \
    X(ATTENTION, "attention", attention, ATTENTION_THREADS, \
      "#define QUERIES FEW_QUERIES\n#define BLOCKS 1\n#define WIDE 1\n") \
    X(PREFILL_ATTENTION, "prefill_attention", attention, ATTENTION_THREADS, \
      "#define QUERIES MANY_QUERIES\n#define BLOCKS 1\n#define WIDE 1\n") \
    X(GENERAL_ATTENTION, "general_attention", attention, ATTENTION_THREADS, \
      "#define QUERIES FEW_QUERIES\n#define BLOCKS 4\n#define WIDE 0\n") \
    X(ATTENTION_FINISH, "attention_finish", attention_finish, GROUP_THREADS, "")
/* clang-format on */

typedef enum {
#define X(id, name, file, threads, defines) KERNEL_##id,
    MPSX_GPU_KERNELS(X)
#undef X
} mpsx_gpu_kernel_id;

#endif
