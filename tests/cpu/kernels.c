/* Checks every kernel of the instruction set in use against plain loops in double precision. It
 * needs no Python, so it can run under an emulator. Nothing is freed. */
#include <math.h>

#include "core/base/system.h"
#include "harness.h"

#define EXACT 1e-5

static const mpsx_dtype float_dtypes[] = {MPSX_FLOAT32, MPSX_FLOAT16, MPSX_BFLOAT16};

static matrix floats(int64_t rows, int64_t columns) {
    return random_matrix(MPSX_FLOAT32, rows, columns, 4);
}

static matrix product_of(matrix a, matrix b, bool b_is_transposed) {
    matrix out = floats(a.rows, b_is_transposed ? b.rows : b.columns);
    for (int64_t row = 0; row < out.rows; row++) {
        for (int64_t column = 0; column < out.columns; column++) {
            double sum = 0;
            for (int64_t k = 0; k < a.columns; k++) {
                sum += *at(a, row, k) * *(b_is_transposed ? at(b, column, k) : at(b, k, column));
            }
            *at(out, row, column) = sum;
        }
    }
    return out;
}

static void check_dense_product(mpsx_dtype dtype, bool transposed, const int64_t sizes[3]) {
    matrix a = floats(sizes[0], sizes[2]), c = floats(sizes[0], sizes[1]);
    matrix b = (transposed ? random_transpose : random_matrix)(dtype, sizes[2], sizes[1], 1);
    matrix out = product_of(a, b, false);
    for (int64_t index = 0; index < out.rows * out.columns; index++) {
        out.values[index] = 0.5 * out.values[index] - 2 * c.values[index];
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_matmul(0.5, -2, &kernel));
    check(kernel, (mpsx_array *[]){a.array, b.array, c.array}, 3, out, EXACT);
}

static void check_dense_products(void) {
    static const int64_t sizes[][3] = {{1, 72, 40},    {4, 4, 4},     {7, 29, 13},
                                       {1, 87, 131},   {2, 70, 65},   {7, 133, 50},
                                       {2, 523, 1030}, {19, 45, 301}, {26, 64, 64}};
    for (int64_t dtype = 0; dtype < 3; dtype++) {
        for (int64_t transposed = 0; transposed < 2; transposed++) {
            for (int64_t size = 0; size < (int64_t)MPSX_COUNT_OF(sizes); size++) {
                check_dense_product(float_dtypes[dtype], transposed, sizes[size]);
            }
        }
    }
}

static void check_quantized(mpsx_quantization form, int64_t group, int64_t depth) {
    int64_t count = 37, groups = mpsx_divide_up(depth, group);
    form.block_rank = 2;
    form.block_shape[0] = 1;
    form.block_shape[1] = group;
    matrix codes = random_matrix(form.dtype, count, depth, 0), weight = floats(count, depth);
    matrix zeros = random_matrix(form.dtype, count, groups, 0), minima = floats(count, groups);
    matrix scales = random_matrix(MPSX_FLOAT16, count, groups, 1);
    matrix table = floats(1, 1 << mpsx_dtype_bits(form.dtype));
    bool has_table = form.scheme == MPSX_SCHEME_LUT;
    for (int64_t row = 0; row < count; row++) {
        for (int64_t k = 0; k < depth; k++) {
            double code = *at(codes, row, k) - form.has_zero_point * *at(zeros, row, k / group);
            *at(weight, row, k) =
                (has_table ? table.values[(int)code] : code) * *at(scales, row, k / group) +
                form.has_min_value * *at(minima, row, k / group);
        }
    }
    mpsx_array *arrays[] = {codes.array, has_table ? vector_of(table) : scales.array,
                            has_table ? scales.array : zeros.array, minima.array};
    mpsx_weight held = {&form, arrays,
                        2 + form.has_scale + form.has_zero_point + form.has_min_value};
    mpsx_kernel *kernel;
    OK(mpsx_kernel_dequantize(&form, &kernel));
    check(kernel, arrays, held.array_count, weight, 1e-6);

    static const int64_t row_counts[] = {1, 3, 7, 17, 26};
    for (int64_t rows = 0; rows < (int64_t)MPSX_COUNT_OF(row_counts); rows++) {
        for (int64_t fast = 0; fast < 2; fast++) {
            matrix x = floats(row_counts[rows], depth);
            OK(mpsx_kernel_linear(&held, NULL, fast ? MPSX_PRECISION_FAST : MPSX_PRECISION_EXACT,
                                  &kernel));
            check(kernel, &x.array, 1, product_of(x, weight, true), fast ? 1e-2 : EXACT);
        }
    }
}

/* Codes stored (K, N), with groups along K. */
static void check_codes_in_rows(mpsx_dtype dtype) {
    int64_t depth = 100, count = 70, group = 32;
    mpsx_quantization form = {MPSX_SCHEME_AFFINE, dtype, .block_rank = 2,
                              .block_shape = {group, 1}};
    matrix x = floats(2, depth), codes = random_matrix(dtype, depth, count, 0);
    matrix scales = floats(mpsx_divide_up(depth, group), count), weight = floats(depth, count);
    for (int64_t k = 0; k < depth; k++) {
        for (int64_t column = 0; column < count; column++) {
            *at(weight, k, column) = *at(codes, k, column) * *at(scales, k / group, column);
        }
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_quantized_matmul(NULL, &form, 1, MPSX_PRECISION_EXACT, &kernel));
    check(kernel, (mpsx_array *[]){x.array, codes.array, scales.array}, 3,
          product_of(x, weight, false), EXACT);
}

static void check_quantized_weights(void) {
    static const mpsx_quantization forms[] = {
        {MPSX_SCHEME_AFFINE, MPSX_UINT4, .has_zero_point = true, .has_min_value = true},
        {MPSX_SCHEME_AFFINE, MPSX_INT4, .has_zero_point = false},
        {MPSX_SCHEME_AFFINE, MPSX_UINT8, .has_zero_point = true},
        {MPSX_SCHEME_AFFINE, MPSX_INT8, .has_zero_point = false},
        {MPSX_SCHEME_LUT, MPSX_UINT4, .has_scale = true},
        {MPSX_SCHEME_LUT, MPSX_UINT8, .has_scale = true},
    };
    for (int64_t form = 0; form < (int64_t)MPSX_COUNT_OF(forms); form++) {
        check_quantized(forms[form], 32, 1101);
        check_quantized(forms[form], 16, 160);
        check_quantized(forms[form], 3, 43);
    }
    check_codes_in_rows(MPSX_INT4);
    check_codes_in_rows(MPSX_UINT8);
}

static void check_casts(void) {
    static const double roundoff[] = {0, 0x1p-11, 0x1p-8};
    mpsx_kernel *kernel;
    OK(mpsx_kernel_identity(&kernel));
    for (int64_t from = 0; from < 3; from++) {
        for (int64_t to = 0; to < 3; to++) {
            matrix source = random_transpose(float_dtypes[from], 35, 70, 100);
            matrix out = random_matrix(float_dtypes[to], 35, 70, 1);
            out.values = source.values;
            check(kernel, &source.array, 1, out, roundoff[to] / 2);
        }
    }
}

static void check_elementwise(void) {
    for (mpsx_elementwise function = MPSX_ADD; function <= MPSX_SWIGLU; function++) {
        matrix a = floats(3, 45), b = floats(3, 45), out = floats(3, 45);
        for (int64_t index = 0; index < 3 * 45; index++) {
            double x = a.values[index], y = b.values[index], silu = x / (1 + exp(-x));
            double inner = sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
            double results[] = {
                x + y,   x * y, silu, x * erfc(-x / sqrt(2)) / 2, x * (1 + tanh(inner)) / 2,
                silu * y};
            out.values[index] = results[function];
        }
        mpsx_kernel *kernel;
        OK(mpsx_kernel_elementwise(function, &kernel));
        bool is_unary = function >= MPSX_SILU && function <= MPSX_GELU_TANH;
        check(kernel, (mpsx_array *[]){a.array, b.array}, is_unary ? 1 : 2, out, 1e-6);
    }
}

static void check_powers(void) {
    matrix a = floats(3, 101), b = floats(3, 1), sizes = floats(3, 101), out = floats(3, 101);
    for (int64_t index = 0; index < 3 * 101; index++) {
        sizes.values[index] = fabs(a.values[index]);
        out.values[index] = pow(sizes.values[index], b.values[index / 101]);
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_elementwise(MPSX_ABS, &kernel));
    check(kernel, &a.array, 1, sizes, 0);
    OK(mpsx_kernel_elementwise(MPSX_POW, &kernel));
    check(kernel, (mpsx_array *[]){sizes.array, b.array}, 2, out, 1e-6);
}

static void check_maxima(mpsx_dtype dtype, int32_t axis) {
    matrix x = random_matrix(dtype, 70, 133, 4);
    matrix out = random_matrix(dtype, axis == 0 ? 1 : x.rows, axis == 0 ? x.columns : 1, 4);
    for (int64_t row = 0; row < x.rows; row++) {
        for (int64_t column = 0; column < x.columns; column++) {
            double *greatest = &out.values[axis == 0 ? column : row];
            bool is_first = (axis == 0 ? row : column) == 0;
            *greatest = fmax(is_first ? -INFINITY : *greatest, *at(x, row, column));
        }
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_reduce(MPSX_REDUCE_MAX, &axis, 1, true, &kernel));
    check(kernel, &x.array, 1, out, 0);
}

static void soften(double *values, int64_t count) {
    double total = 0;
    for (int64_t index = 0; index < count; index++) {
        total += values[index] = exp(values[index]);
    }
    for (int64_t index = 0; index < count; index++) {
        values[index] /= total;
    }
}

static void check_rows(int64_t length) {
    matrix x = floats(1, length), weight = floats(1, length), bias = floats(1, length);
    matrix out = floats(1, length), index = random_matrix(MPSX_INT32, 1, 1, 0);
    double mean = 0, variance = 0;
    int64_t best = 0;
    for (int64_t k = 0; k < length; k++) {
        mean += x.values[k] / (double)length;
        best = x.values[k] > x.values[best] ? k : best;
    }
    for (int64_t k = 0; k < length; k++) {
        variance += pow(x.values[k] - mean, 2) / (double)length;
    }
    for (int64_t k = 0; k < length; k++) {
        out.values[k] =
            (x.values[k] - mean) / sqrt(variance + 0.1) * weight.values[k] + bias.values[k];
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_layer_norm(0, NULL, 0.1, &kernel));
    check(kernel, (mpsx_array *[]){x.array, vector_of(weight), vector_of(bias)}, 3, out, 1e-6);

    index.values[0] = (double)best;
    OK(mpsx_kernel_argmax(-1, true, &kernel));
    check(kernel, &x.array, 1, index, 0);

    soften(out.values = x.values, length);
    OK(mpsx_kernel_softmax(-1, &kernel));
    check(kernel, &x.array, 1, out, 1e-6);
}

static void check_sort(int64_t length, bool gives_indices) {
    matrix x = floats(2, length);
    matrix out = random_matrix(gives_indices ? MPSX_INT64 : MPSX_FLOAT32, 2, length, 0);
    for (int64_t row = 0; row < x.rows; row++) {
        const double *values = at(x, row, 0);
        for (int64_t k = 0; k < length; k++) {
            int64_t place = 0;
            for (int64_t other = 0; other < length; other++) {
                place += other < k ? values[other] <= values[k] : values[other] < values[k];
            }
            *at(out, row, place) = gives_indices ? (double)k : values[k];
        }
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_sort(-1, false, -1, gives_indices, &kernel));
    check(kernel, &x.array, 1, out, 0);
}

static void check_rope(void) {
    int64_t rows = 9, pairs = 21;
    matrix x = floats(rows, 2 * pairs), out = floats(rows, 2 * pairs);
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t pair = 0; pair < pairs; pair++) {
            double angle = (double)(row + 3) * pow(100, (double)-pair / (double)pairs);
            double first = *at(x, row, pair), second = *at(x, row, pair + pairs);
            *at(out, row, pair) = first * cos(angle) - second * sin(angle);
            *at(out, row, pair + pairs) = second * cos(angle) + first * sin(angle);
        }
    }
    mpsx_kernel *kernel;
    OK(mpsx_kernel_rope(&(mpsx_rotation){.base = 100}, &kernel));
    check(kernel, (mpsx_array *[]){x.array, counting_from(3, rows)}, 2, out, EXACT);
}

static mpsx_array *one_head(matrix source) {
    mpsx_array *array;
    OK(mpsx_array_reshape(source.array, 3, (int64_t[]){1, source.rows, source.columns}, &array));
    return array;
}

static void check_attention(int64_t queries) {
    int32_t first_position = 120, window = 110;
    matrix q = floats(queries, 40), k = floats(160, 40),
           v = random_matrix(MPSX_FLOAT16, 160, 70, 1);
    matrix weights = product_of(q, k, true), mask = floats(queries, 160);
    for (int64_t query = 0; query < queries; query++) {
        for (int64_t key = 0; key < k.rows; key++) {
            double *score = at(weights, query, key);
            int64_t behind = first_position + query - key;
            *score = 2 * tanh(*score / 32 / 2) + *at(mask, query, key);
            *score = behind >= 0 && behind < window ? *score : -INFINITY;
        }
        soften(at(weights, query, 0), k.rows);
    }
    matrix out = product_of(weights, v, false);
    out.array = one_head(out);
    mpsx_kernel *kernel;
    OK(mpsx_kernel_local_attention(1.0 / 32, true, window, 2, &kernel));
    mpsx_array *positions = counting_from(first_position, queries);
    check(kernel, (mpsx_array *[]){one_head(q), one_head(k), one_head(v), positions, mask.array}, 5,
          out, EXACT);
}

int main(void) {
    check_dense_products();
    check_quantized_weights();
    check_casts();
    check_elementwise();
    check_powers();
    for (int32_t axis = 0; axis < 2; axis++) {
        check_maxima(MPSX_FLOAT32, axis);
        check_maxima(MPSX_INT8, axis);
    }
    check_rows(3);
    check_rows(101);
    for (int64_t length = 1; length < 400; length += 1 + length / 2) {
        check_sort(length, false);
        check_sort(length, true);
    }
    check_rope();
    check_attention(1);
    check_attention(30);
    return 0;
}
