/* Every specialization of the portable kernels. */
#pragma once

#define MPSX_GPU_CODES(bits, lut) "#define BITS " #bits "\n#define LUT " #lut "\n"

#define MPSX_GPU_ONE_PICK "#define ROWS 1\n#define PICKS ONE_PICK\n"

/* In the order of mpsx_gpu_packed_variant. */
#define MPSX_GPU_PACKED_KERNELS(X, id, name, folder, file, threads, defines)                       \
    X(id, "q4_" name, folder, file, threads, MPSX_GPU_CODES(4, 0) defines)                         \
    X(id##_Q8, "q8_" name, folder, file, threads, MPSX_GPU_CODES(8, 0) defines)                    \
    X(id##_LUT4, "lut4_" name, folder, file, threads, MPSX_GPU_CODES(4, 1) defines)                \
    X(id##_LUT8, "lut8_" name, folder, file, threads, MPSX_GPU_CODES(8, 1) defines)

/* For activations of each float dtype, in the order of mpsx_dtype. */
/* clang-format off */
#define MPSX_GPU_PICKED_MMA_KERNELS(X, id, name, defines) \
    MPSX_GPU_PICKED_MMA(X, id##_F32, name "_indexed_mma_f32", FLOAT32, BFLOAT16, defines) \
    MPSX_GPU_PICKED_MMA(X, id##_F16, name "_indexed_mma_f16", FLOAT16, BFLOAT16, defines) \
    MPSX_GPU_PICKED_MMA(X, id##_BF16, name "_indexed_mma_bf16", BFLOAT16, BFLOAT16, defines)
#define MPSX_GPU_PICKED_MMA(X, id, name, activations, tiles, defines) \
    X(PICKED_##id, name, products, matmul_picks_mma, TILED_THREADS, \
      defines "#define ACTIVATION_DTYPE " #activations "\n#define TILE_DTYPE " #tiles "\n")
/* clang-format on */

/* For float16, and then bfloat16. */
#define MPSX_GPU_HALVES_KERNELS(X, id, name, file, defines)                                        \
    X(id##_F16, name "_f16", layers, file, GROUP_THREADS, "#define HALF_DTYPE FLOAT16\n" defines)  \
    X(id##_BF16, name "_bf16", layers, file, GROUP_THREADS, "#define HALF_DTYPE BFLOAT16\n" defines)

/* For whole rows, then the two launches for sliced ones, for rows of one run, and for halves. */
#define MPSX_GPU_NORMALIZE_KERNELS(X, id, name)                                                    \
    X(id, name, layers, normalize, GROUP_THREADS, "#define KIND " #id "\n#define STAGE WHOLE\n")   \
    X(id##_MEASURE, name "_measure", layers, normalize, GROUP_THREADS,                             \
      "#define KIND " #id "\n#define STAGE MEASURE\n")                                             \
    X(id##_FINISH, name "_finish", layers, normalize, GROUP_THREADS,                               \
      "#define KIND " #id "\n#define STAGE FINISH\n")                                              \
    X(id##_SHORT, name "_short", layers, normalize, GROUP_THREADS,                                 \
      "#define KIND " #id "\n#define STAGE WHOLE\n#define ROW_RUNS 1\n")                           \
    MPSX_GPU_HALVES_KERNELS(X, id, name, normalize_halves, "#define KIND " #id "\n")

/* For heads of up to that size: a general and a usual kernel for each float dtype. */
/* clang-format off */
#define MPSX_GPU_ATTENTION_KERNELS(X, head) \
    MPSX_GPU_ATTENTION_PAIR(X, head, FLOAT32, "attention_mma_f32_" #head) \
    MPSX_GPU_ATTENTION_PAIR(X, head, FLOAT16, "attention_mma_f16_" #head) \
    MPSX_GPU_ATTENTION_PAIR(X, head, BFLOAT16, "attention_mma_bf16_" #head)
#define MPSX_GPU_ATTENTION_PAIR(X, head, dtype, name) \
    X(ATTENTION_##head##_##dtype, name, attention, attention_mma, ATTENTION_THREADS, \
      "#define HEAD " #head "\n#define TILE_DTYPE " #dtype "\n#define USUAL 0\n") \
    X(USUAL_ATTENTION_##head##_##dtype, "usual_" name, attention, attention_mma, ATTENTION_THREADS, \
      "#define HEAD " #head "\n#define TILE_DTYPE " #dtype "\n#define USUAL 1\n")
/* clang-format on */

/* For tiles of that many pixels and outputs: float16, and then bfloat16. */
/* clang-format off */
#define MPSX_GPU_CONVOLUTION_KERNELS(X, pixels, outputs, name) \
    MPSX_GPU_CONVOLUTION(X, pixels##_##outputs##_F16, name "_f16", FLOAT16, pixels, outputs) \
    MPSX_GPU_CONVOLUTION(X, pixels##_##outputs##_BF16, name "_bf16", BFLOAT16, pixels, outputs)
#define MPSX_GPU_CONVOLUTION(X, id, name, dtype, pixels, outputs) \
    X(CONVOLUTION_##id, name, windows, convolution, TILED_THREADS, \
      "#define TILE_DTYPE " #dtype "\n#define PIXELS " #pixels "\n#define OUTPUTS " #outputs "\n")

#define MPSX_GPU_WINDOW_KERNELS(X) \
    MPSX_GPU_CONVOLUTION(X, F32, "convolution_f32", FLOAT32, 64, 64) \
    MPSX_GPU_CONVOLUTION_KERNELS(X, 64, 64, "convolution") \
    MPSX_GPU_CONVOLUTION_KERNELS(X, 128, 64, "convolution_mma_128x64") \
    MPSX_GPU_CONVOLUTION_KERNELS(X, 128, 128, "convolution_mma_128x128") \
    X(CONVOLUTION_FINISH, "convolution_finish", windows, convolution_finish, GROUP_THREADS, "") \
    X(MAKE_PIECES, "make_pieces", windows, make_pieces, GROUP_THREADS, "") \
    X(DIRECT_CONVOLUTION, "direct_convolution", windows, direct_convolution, STRIP_THREADS, "") \
    X(POOLING, "pooling", windows, pooling, GROUP_THREADS, "#define CHANNELS 1\n#define INDEX int\n") \
    X(WIDE_POOLING, "wide_pooling", windows, pooling, GROUP_THREADS, \
      "#define CHANNELS CHANNEL_RUN\n#define INDEX int\n") \
    X(HUGE_POOLING, "huge_pooling", windows, pooling, GROUP_THREADS, \
      "#define CHANNELS 1\n#define INDEX long\n")

/* Each kernel for keys of 64 bits, and each for products, follows its twin. */
#define MPSX_GPU_ORDERED_KERNELS(X) \
    X(SORT_TILES, "sort_tiles", ordered, sort_tiles, GROUP_THREADS, "#define WIDE 0\n") \
    X(WIDE_SORT_TILES, "wide_sort_tiles", ordered, sort_tiles, GROUP_THREADS, "#define WIDE 1\n") \
    X(MERGE_RUNS, "merge_runs", ordered, merge_runs, GROUP_THREADS, "#define WIDE 0\n") \
    X(WIDE_MERGE_RUNS, "wide_merge_runs", ordered, merge_runs, GROUP_THREADS, "#define WIDE 1\n") \
    X(COUNT_DIGITS, "count_digits", ordered, place_digits, GROUP_THREADS, \
      "#define WIDE 0\n#define COUNTS 1\n") \
    X(WIDE_COUNT_DIGITS, "wide_count_digits", ordered, place_digits, GROUP_THREADS, \
      "#define WIDE 1\n#define COUNTS 1\n") \
    X(PLACE_DIGITS, "place_digits", ordered, place_digits, GROUP_THREADS, \
      "#define WIDE 0\n#define COUNTS 0\n") \
    X(WIDE_PLACE_DIGITS, "wide_place_digits", ordered, place_digits, GROUP_THREADS, \
      "#define WIDE 1\n#define COUNTS 0\n") \
    X(SEARCH_SORTED, "search_sorted", ordered, search_sorted, GROUP_THREADS, "") \
    X(SCAN_SUM, "scan_sum", ordered, scan, GROUP_THREADS, "#define INTEGERS 0\n#define MULTIPLIES 0\n") \
    X(SCAN_PRODUCT, "scan_product", ordered, scan, GROUP_THREADS, \
      "#define INTEGERS 0\n#define MULTIPLIES 1\n") \
    X(INTEGER_SCAN_SUM, "integer_scan_sum", ordered, scan, GROUP_THREADS, \
      "#define INTEGERS 1\n#define MULTIPLIES 0\n") \
    X(INTEGER_SCAN_PRODUCT, "integer_scan_product", ordered, scan, GROUP_THREADS, \
      "#define INTEGERS 1\n#define MULTIPLIES 1\n")
/* clang-format on */

/* A kernel with "mma" in its name needs matrix units.
 * X(identifier, name, folder, file and entry point, threads, defines) */
/* clang-format off */
#define MPSX_GPU_KERNELS(X) \
    X(COPY, "copy", movement, copy, GROUP_THREADS, "") \
    X(CONVERT, "convert", movement, convert, GROUP_THREADS, "") \
    X(TRANSPOSE, "transpose", movement, transpose, GROUP_THREADS, "") \
    X(MOVE_ELEMENTS, "move_elements", movement, move_elements, GROUP_THREADS, "#define INDEX int\n") \
    X(HUGE_MOVE_ELEMENTS, "huge_move_elements", movement, move_elements, GROUP_THREADS, \
      "#define INDEX long\n") \
    X(PAD, "pad", movement, pad, GROUP_THREADS, "") \
    X(MATMUL_SMALL, "matmul_small", products, matmul_small, GROUP_THREADS, "") \
    X(MATMUL_FINISH, "matmul_finish", products, matmul_finish, GROUP_THREADS, "") \
    X(AXPY, "axpy", products, matmul_axpy, GROUP_THREADS, "#define ROWS 1\n") \
    X(FEW_AXPY, "few_rows_axpy", products, matmul_axpy, GROUP_THREADS, "#define ROWS AXPY_ROWS\n") \
    X(GEMV, "gemv", products, matmul_dot, DOT_THREADS, "#define ROWS 1\n") \
    X(FEW_ROWS, "few_rows", products, matmul_dot, DOT_THREADS, "#define ROWS DOT_ROWS\n") \
    X(TILED, "matmul_tiled", products, matmul_tiled, TILED_THREADS, "") \
    X(TILED_CODEBOOK, "codebook_matmul_tiled", products, matmul_tiled_codebook, TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_GEMV, "gemv", products, matmul_dot_packed, DOT_THREADS, \
                            "#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_FEW_ROWS, "few_rows", products, matmul_dot_packed, DOT_THREADS, \
                            "#define ROWS DOT_ROWS\n") \
    X(USUAL_GEMV, "usual_q4_gemv", products, matmul_dot_packed, DOT_THREADS, \
      MPSX_GPU_CODES(4, 0) "#define USUAL 1\n#define ROWS 1\n") \
    X(USUAL_FEW_ROWS, "usual_q4_few_rows", products, matmul_dot_packed, DOT_THREADS, \
      MPSX_GPU_CODES(4, 0) "#define USUAL 1\n#define ROWS DOT_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_AXPY, "axpy", products, matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 0\n#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_FEW_AXPY, "few_rows_axpy", products, matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 0\n#define ROWS AXPY_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, BANDED_AXPY, "banded_axpy", products, matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 1\n#define ROWS 1\n") \
    MPSX_GPU_PACKED_KERNELS(X, BANDED_FEW_AXPY, "banded_few_rows_axpy", products, matmul_axpy_packed, \
                            GROUP_THREADS, "#define BANDED 1\n#define ROWS AXPY_ROWS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PACKED_TILED, "matmul_tiled", products, matmul_tiled_packed, \
                            TILED_THREADS, "") \
    MPSX_GPU_PACKED_KERNELS(X, ACROSS_TILED, "matmul_tiled_across", products, matmul_tiled_across, \
                            TILED_THREADS, "") \
    X(PICKED_GEMV, "indexed_gemv", products, matmul_dot, DOT_THREADS, MPSX_GPU_ONE_PICK) \
    MPSX_GPU_PACKED_KERNELS(X, PICKED_PACKED_GEMV, "indexed_gemv", products, matmul_dot_packed, \
                            DOT_THREADS, MPSX_GPU_ONE_PICK) \
    X(PICKED_USUAL_GEMV, "usual_q4_indexed_gemv", products, matmul_dot_packed, DOT_THREADS, \
      MPSX_GPU_CODES(4, 0) "#define USUAL 1\n" MPSX_GPU_ONE_PICK) \
    X(PICKED_TILED, "indexed_tiled", products, matmul_tiled_picks, TILED_THREADS, \
      "#define WEIGHTS DENSE_WEIGHTS\n") \
    MPSX_GPU_PACKED_KERNELS(X, PICKED_PACKED_TILED, "indexed_tiled", products, matmul_tiled_picks, \
                            TILED_THREADS, "#define WEIGHTS PACKED_WEIGHTS\n") \
    MPSX_GPU_PICKED_MMA(X, MMA_F32, "indexed_mma_f32", FLOAT32, BFLOAT16, "") \
    MPSX_GPU_PICKED_MMA(X, MMA_F16, "indexed_mma_f16", FLOAT16, FLOAT16, "") \
    MPSX_GPU_PICKED_MMA(X, MMA_BF16, "indexed_mma_bf16", BFLOAT16, BFLOAT16, "") \
    MPSX_GPU_PICKED_MMA_KERNELS(X, USUAL_MMA, "usual_q4", MPSX_GPU_CODES(4, 0) "#define USUAL 1\n") \
    MPSX_GPU_PICKED_MMA_KERNELS(X, Q4_MMA, "q4", MPSX_GPU_CODES(4, 0)) \
    MPSX_GPU_PICKED_MMA_KERNELS(X, Q8_MMA, "q8", MPSX_GPU_CODES(8, 0)) \
    X(PICKED_TILED_CODEBOOK, "codebook_indexed_tiled", products, matmul_tiled_picks, TILED_THREADS, \
      "#define WEIGHTS ANY_WEIGHTS\n") \
    MPSX_GPU_PACKED_KERNELS(X, UNPACK, "dequantize", dequantize, dequantize_packed, GROUP_THREADS, "") \
    X(UNPACK_TABLES4, "lut4_tables_dequantize", dequantize, dequantize_packed, GROUP_THREADS, \
      MPSX_GPU_CODES(4, 1) "#define BLOCK_TABLES 1\n") \
    X(UNPACK_TABLES8, "lut8_tables_dequantize", dequantize, dequantize_packed, GROUP_THREADS, \
      MPSX_GPU_CODES(8, 1) "#define BLOCK_TABLES 1\n") \
    X(DEQUANTIZE, "dequantize", dequantize, dequantize, GROUP_THREADS, "") \
    X(DEQUANTIZE_BANDS, "dequantize_bands", dequantize, dequantize_bands, GROUP_THREADS, "") \
    X(LOOK_UP_VECTORS, "look_up_vectors", dequantize, look_up_vectors, GROUP_THREADS, "") \
    MPSX_GPU_WINDOW_KERNELS(X) \
    MPSX_GPU_ORDERED_KERNELS(X) \
    X(GATHER, "gather", indexed, gather, GROUP_THREADS, "") \
    X(GATHER_GRADIENT, "gather_gradient", indexed, gather_gradient, GROUP_THREADS, "") \
    X(SCATTER, "scatter", indexed, scatter, GROUP_THREADS, "") \
    X(SORT_INDICES, "sort_indices", indexed, sort_indices, GROUP_THREADS, "") \
    X(MERGE_INDICES, "merge_indices", indexed, merge_indices, GROUP_THREADS, "") \
    X(FLAG_REPEATS, "flag_repeats", indexed, flag_repeats, GROUP_THREADS, "") \
    X(CHECK_INDICES, "check_indices", indexed, check_indices, GROUP_THREADS, "") \
    X(CLEAR_FAULTED, "clear_faulted", indexed, clear_faulted, GROUP_THREADS, "") \
    X(ELEMENTWISE, "elementwise", expressions, elementwise, GROUP_THREADS, "") \
    X(ROPE, "rope", layers, rope, GROUP_THREADS, "") \
    X(REDUCE, "reduce", expressions, reduce, GROUP_THREADS, "") \
    MPSX_GPU_NORMALIZE_KERNELS(X, RMS_NORM, "rms_norm") \
    MPSX_GPU_NORMALIZE_KERNELS(X, LAYER_NORM, "layer_norm") \
    MPSX_GPU_NORMALIZE_KERNELS(X, SOFTMAX, "softmax") \
    X(ARGMAX, "argmax", layers, argmax, GROUP_THREADS, "#define FINISH 0\n#define INTEGERS 0\n") \
    X(INTEGER_ARGMAX, "integer_argmax", layers, argmax, GROUP_THREADS, \
      "#define FINISH 0\n#define INTEGERS 1\n") \
    X(ARGMAX_FINISH, "argmax_finish", layers, argmax, GROUP_THREADS, \
      "#define FINISH 1\n#define INTEGERS 0\n") \
    X(SAMPLE_PARTS, "sample_parts", ordered, sample_parts, GROUP_THREADS, "") \
    X(SAMPLE, "sample", ordered, sample, GROUP_THREADS, "") \
    X(ATTENTION, "attention", attention, attention, ATTENTION_THREADS, \
      "#define BLOCKS 1\n#define WIDE 1\n") \
    X(GENERAL_ATTENTION, "general_attention", attention, attention, ATTENTION_THREADS, \
      "#define BLOCKS 4\n#define WIDE 0\n") \
    X(ATTENTION_FINISH, "attention_finish", attention, attention_finish, GROUP_THREADS, "") \
    MPSX_GPU_ATTENTION_KERNELS(X, 32) \
    MPSX_GPU_ATTENTION_KERNELS(X, 64) \
    MPSX_GPU_ATTENTION_KERNELS(X, 128) \
    MPSX_GPU_ATTENTION_KERNELS(X, 256)
/* clang-format on */

typedef enum {
#define X(id, name, folder, file, threads, defines) KERNEL_##id,
    MPSX_GPU_KERNELS(X)
#undef X
} mpsx_gpu_kernel_id;
