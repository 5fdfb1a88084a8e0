// A row of small matrix products, run in order by one block with a thread for each result.

struct Products {
    mpsx_cuda_small_matmul items[CAPACITY];
};

enum Operand { A, B, C, OUT };

INLINE int offset_of(const mpsx_cuda_small_matmul &product, Operand operand, int row, int column) {
    return row * product.row_strides[operand] + column * product.column_strides[operand];
}

INLINE unsigned load_element(const mpsx_cuda_small_matmul &product, Operand operand, int row,
                             int column) {
    return load_bits(product.data[operand], offset_of(product, operand, row, column),
                     product.dtypes[operand]);
}

INLINE void multiply(const mpsx_cuda_small_matmul &product, int row, int column) {
    constexpr int LOADS_IN_FLIGHT = 4;
    float sum = 0;
    for (int first = 0; first < product.k; first += LOADS_IN_FLIGHT) {
        unsigned a[LOADS_IN_FLIGHT] = {}, b[LOADS_IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            if (first + i < product.k) {
                a[i] = load_element(product, A, row, first + i);
                b[i] = load_element(product, B, first + i, column);
            }
        }
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; i++) {
            sum += float_from(a[i], product.dtypes[A]) * float_from(b[i], product.dtypes[B]);
        }
    }
    float result = product.alpha * sum;
    if (product.data[C]) {
        result +=
            product.beta * float_from(load_element(product, C, row, column), product.dtypes[C]);
    }
    store_float(product.data[OUT], offset_of(product, OUT, row, column), product.dtypes[OUT],
                result);
}

extern "C" __global__ void __launch_bounds__(1024)
    small_matmuls(const __grid_constant__ Products products, int count) {
    let_next_kernel_start();
    wait_for_earlier_kernels();
    for (int index = 0; index < count; index++) {
        const mpsx_cuda_small_matmul &product = products.items[index];
        int thread = threadIdx.x;
        if (thread < product.m * product.n) {
            multiply(product, thread / product.n, thread % product.n);
        }
        __syncthreads();
    }
}
