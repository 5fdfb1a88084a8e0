/* Every specialization of the portable kernels. */
#ifndef MPSX_GPU_KERNEL_LIST_H
#define MPSX_GPU_KERNEL_LIST_H

/* In the order of mpsx_gpu_packed_variant. */
#define MPSX_GPU_PACKED_KERNELS(X, id, name, file, threads, defines)                               \
    X(id, "q4_" name, file, threads, "#define BITS 4\n#define LUT 0\n" defines)                    \
    X(id##_Q8, "q8_" name, file, threads, "#define BITS 8\n#define LUT 0\n" defines)               \
    X(id##_LUT4, "lut4_" name, file, threads, "#define BITS 4\n#define LUT 1\n" defines)           \
    X(id##_LUT8, "lut8_" name, file, threads, "#define BITS 8\n#define LUT 1\n" defines)

/* X(identifier, name, file and entry point, threads, defines) */
/* clang-format off */
#define MPSX_GPU_KERNELS(X) \
    X(COPY, "copy", copy, GROUP_THREADS, "") \
    X(CONVERT, "convert", convert, GROUP_THREADS, "") \
    X(TRANSPOSE, "transpose", transpose, GROUP_THREADS, "") \
    X(PAD, "pad", pad, GROUP_THREADS, "") \
    X(MATMUL_SMALL, "matmul_small", matmul_small, GROUP_THREADS, "") \
    X(MATMUL_FINISH, "matmul_finish", matmul_finish, GROUP_THREADS, "") \
    X(MATMUL_AXPY, "matmul_axpy", matmul_axpy, GROUP_THREADS, "") \
    X(GEMV, "gemv", matmul_dot, DOT_THREADS, "#define ROWS 1\n") \
    X(FEW_ROWS, "few_rows", matmul_dot, DOT_THREADS, "#define ROWS DOT_ROWS\n") \
    X(TILED, "matmul_tiled", matmul_tiled, TILED_THREADS, "") \
    X(TILED_CODEBOOK, "codebook_matmul_tiled", matmul_tiled_codebook, TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_GEMV, "gemv", matmul_packed, DOT_THREADS, \
                            "#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_FEW_ROWS, "few_rows", matmul_packed, DOT_THREADS, \
                            "#define ROWS DOT_ROWS\n") \
    X(USUAL_GEMV, "usual_q4_gemv", matmul_packed, DOT_THREADS, \
      "#define BITS 4\n#define LUT 0\n#define USUAL 1\n#define ROWS 1\n") \
    X(USUAL_FEW_ROWS, "usual_q4_few_rows", matmul_packed, DOT_THREADS, \
      "#define BITS 4\n#define LUT 0\n#define USUAL 1\n#define ROWS DOT_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_TILED, "matmul_tiled", matmul_tiled_packed, \
                            TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, UNPACK, "dequantize", unpack, GROUP_THREADS, "") \
    X(DEQUANTIZE, "dequantize", dequantize, GROUP_THREADS, "") \
    X(DEQUANTIZE_BANDS, "dequantize_bands", dequantize_bands, GROUP_THREADS, "") \
    X(LOOK_UP_VECTORS, "look_up_vectors", look_up_vectors, GROUP_THREADS, "") \
    X(GATHER,  "gather", gather, GROUP_THREADS, "") \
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
    X(RMS_NORM, "rms_norm", normalize, GROUP_THREADS, "#define KIND RMS_NORM\n") \
    X(LAYER_NORM, "layer_norm", normalize, GROUP_THREADS, "#define KIND LAYER_NORM\n") \
    X(SOFTMAX, "softmax", normalize, GROUP_THREADS, "#define KIND SOFTMAX\n") \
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
