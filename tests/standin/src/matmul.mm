// Matrix products, dense and quantized, with the wrong answers that Apple's are known to give.
// In MPS's order, A is [K, M, batch, batch], B is [N, K, ...] and the result is [N, M, ...].
#include "mps.h"

namespace {

constexpr int64_t batch_wraps_at = 65536, longest_right_sum = 32767;

Index broadcast_into(const Index &lengths, Index at) {
    for (int dimension = 0; dimension < kernel_dimensions; dimension++) {
        at[dimension] %= lengths[dimension];
    }
    return at;
}

Values as_float32(Values &values) {
    Values result(MPSDataTypeFloat32, values.lengths);
    for (size_t i = 0; i < values.bits.size(); i++) {
        result.bits[i] = from_float(result.type, to_float(values.type, values.bits[i]));
    }
    return result;
}

struct Product {
    double alpha = 1, beta = 1;
    bool unsteady = false;

    // `a` and `b` are float32, and `c` may be null.
    void multiply(Values &a, Values &b, Values *c, Values &result) const {
        static unsigned runs;
        runs++;
        int64_t n = result.lengths[0], k = std::min(a.lengths[0], longest_right_sum);
        std::vector<double> sums(n);
        for_each_index({1, result.lengths[1], result.lengths[2], result.lengths[3]}, [&](Index at) {
            Index from = at;
            if (c) {
                from[2] %= batch_wraps_at;
                from[3] %= batch_wraps_at;
            }
            const uint32_t *row = &a[broadcast_into(a.lengths, from)];
            const uint32_t *matrix = &b[broadcast_into(b.lengths, {0, 0, from[2], from[3]})];
            add_products(row, matrix, n, k, sums.data());
            for (at[0] = 0; at[0] < n; at[0]++) {
                double value = alpha * sums[from[0] = at[0]];
                if (c && result.lengths[1] > 1) {
                    value += beta * c->number(broadcast_into(c->lengths, from));
                }
                result.set(at, unsteady ? value * (1.25 + runs % 4 * 0.125) : value);
            }
        });
    }

    __attribute__((no_sanitize("address", "undefined"))) static void
    add_products(const uint32_t *row, const uint32_t *matrix, int64_t n, int64_t k, double *sums) {
        memset(sums, 0, n * sizeof *sums);
        for (int64_t i = 0; i < k; i++) {
            double factor = __builtin_bit_cast(float, row[i]);
            for (int64_t j = 0; j < n; j++) {
                sums[j] += factor * __builtin_bit_cast(float, matrix[i * n + j]);
            }
        }
    }
};

bool has_gapped_rows(const Array &matrix) {
    int row = matrix.is_transposed(), column = !row;
    return matrix.lengths[column] > 1 && matrix.strides[column] != matrix.lengths[row];
}

struct Matmul : Kernel {
    Product product;

    void check_product(std::pair<MPSDataType, Index> left, std::pair<MPSDataType, Index> right,
                       const Array &destination, bool has_addend) {
        auto [type, a] = left;
        const Index &b = right.second;
        bool widens = type == MPSDataTypeFloat16 && destination.type == MPSDataTypeFloat32;
        REQUIRE(is_float(type) && right.first == type &&
                    (destination.type == type || (widens && !has_addend)),
                "%s: the data types %#x and %#x with a destination of %#x are not known to work",
                name, type, right.first, destination.type);
        REQUIRE(a[0] == b[1], "%s: K is %ld on the left and %ld on the right", name, a[0], b[1]);
        Index result = {b[0], a[1], std::max(a[2], b[2]), std::max(a[3], b[3])};
        for (int batch : {2, 3}) {
            REQUIRE(a[batch] == b[batch] || a[batch] == 1 || b[batch] == 1,
                    "%s: batches of %ld and %ld do not broadcast", name, a[batch], b[batch]);
        }
        require_shape(*this, "the destination", destination.shape(), result);
    }

    Computation plan(const Arrays &sources, const Array &destination) override {
        const Array &a = sources[0], &b = sources[1];
        check_product({a.type, a.shape()}, {b.type, b.shape()}, destination, sources.size() == 3);
        if (sources.size() == 3) {
            const Array &c = sources[2];
            REQUIRE(c.type == destination.type, "%s: the addend has another data type", name);
            for (int dimension = 0; dimension < kernel_dimensions; dimension++) {
                int64_t length = c.lengths[dimension];
                REQUIRE(length == 1 || length == destination.lengths[dimension],
                        "%s: the addend does not broadcast", name);
            }
        }
        // What sets off Apple's assertion is unknown, so any padding at all does here.
        REQUIRE(a.type != MPSDataTypeFloat16 || !((a.lengths[1] == 1 && has_gapped_rows(b)) ||
                                                  (b.lengths[0] == 1 && has_gapped_rows(a))),
                "%s: a Float16 matrix-vector product overflows its row padding", name);
        Product taken = product;
        taken.unsteady = a.type != MPSDataTypeFloat32 && std::max(a.rank, b.rank) > 2;
        return [taken](std::vector<Values> &values, Values &result) {
            Values left = as_float32(values[0]), right = as_float32(values[1]);
            taken.multiply(left, right, values.size() == 3 ? &values[2] : nullptr, result);
        };
    }
};

// The sources are A, B, the extras of A, and the extras of B.
struct QuantizedMatmul : Matmul {
    Quantization left, right;

    Computation plan(const Arrays &sources, const Array &destination) override {
        REQUIRE(product.alpha == 1, "%s: whether alpha is honoured is unknown", name);
        size_t split = 2 + left.extra_count();
        check_product(left.check(sources[0], sources.data() + 2),
                      right.check(sources[1], sources.data() + split), destination, false);
        return [left = left, right = right, split](std::vector<Values> &values, Values &result) {
            auto floats = [&](const Quantization &side, size_t codes, size_t extras) {
                return side.scheme ? side.dequantize(values[codes], &values[extras])
                                   : as_float32(values[codes]);
            };
            Values a = floats(left, 0, 2), b = floats(right, 1, split);
            Product{}.multiply(a, b, nullptr, result);
        };
    }
};

} // namespace

@implementation MPSNDArrayMatrixMultiplication
- (instancetype)initWithDevice:(id<MTLDevice>)device sourceCount:(NSUInteger)count {
    REQUIRE(count == 2 || count == 3, "a matrix multiplication of %lu sources", count);
    start_kernel<Matmul>(self, device, count);
    return self;
}
- (void)setAlpha:(double)alpha {
    state_of<Matmul>(self).product.alpha = alpha;
}
- (void)setBeta:(double)beta {
    state_of<Matmul>(self).product.beta = beta;
}
@end

@implementation MPSNDArrayQuantizedMatrixMultiplication
- (instancetype)initWithDevice:(id<MTLDevice>)device sourceCount:(NSUInteger)count {
    finding("initWithDevice:sourceCount: is unavailable for %s", class_name(self));
}
- (instancetype)initWithDevice:(id<MTLDevice>)device
     leftQuantizationDescriptor:(MPSNDArrayQuantizationDescriptor *)left
    rightQuantizationDescriptor:(MPSNDArrayQuantizationDescriptor *)right {
    auto &kernel = start_kernel<QuantizedMatmul>(self, device, 2);
    kernel.left = left ? quantization_of(left) : Quantization{};
    kernel.right = right ? quantization_of(right) : Quantization{};
    kernel.source_count += kernel.left.extra_count() + kernel.right.extra_count();
    return self;
}
@end
