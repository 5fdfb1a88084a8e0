/* Picks a method for a product, cuts it into slabs and tasks, and applies alpha and the addend. */
#include "cpu/access/line.h"
#include "cpu/ops/products/quantized.h"

/* Limits on a slab, in elements, which bound the context's shared memory. */
#define MOST_ROWS 2112
#define MOST_PREPARED (1 << 22)
#define MOST_SUMS (1 << 20)
#define MOST_DEPTH (1 << 16)

#define FEW_COLUMNS 8
#define TASKS_PER_THREAD 4
#define TALL_BAND_ROWS 192
#define WIDE_TASK_COLUMNS 128
#define PREPARE_COST 0.2
#define PRODUCT_COST 100.0
/* In a batch, a product that costs less than this is not split between threads. */
#define SMALL_PRODUCT_COST 200e3

/* The size of the largest slab. */
typedef struct {
    int64_t rows, columns, depth;
    bool sums_in_out;
    int64_t prepared_size, shared_size;
} slab_shape;

/* Equal parts, in multiples of `step`, of about `most` at the most. */
static int64_t even_part(int64_t length, int64_t most, int64_t step) {
    if (length <= most) {
        return length;
    }
    return mpsx_min(mpsx_round_up(mpsx_divide_up(length, mpsx_divide_up(length, most)), step),
                    length);
}

static slab_shape shape_slabs(const mpsx_cpu_product *product, const mpsx_cpu_method *method) {
    const mpsx_cpu_matrix *out = &product->out, *c = &product->c;
    /* An addend that is in place must not be overwritten until the sums are complete. */
    bool is_in_place =
        c->address && mpsx_cpu_matrix_address(c, 0, 0) == mpsx_cpu_matrix_address(out, 0, 0);
    slab_shape shape = {
        .rows = even_part(product->m, MOST_ROWS, method->row_step),
        .columns = product->n,
        .sums_in_out = out->dtype == MPSX_FLOAT32 && out->column_stride == 1 && !is_in_place,
    };
    int64_t most_depth = mpsx_min(MOST_PREPARED / shape.rows, MOST_DEPTH);
    shape.depth = even_part(product->k, most_depth, method->depth_step);
    int64_t size = method->prepare ? method->prepared_size(product, shape.rows, shape.depth) : 0;
    shape.prepared_size = mpsx_round_up(size, 64);
    shape.shared_size = shape.prepared_size;
    if (!shape.sums_in_out) {
        shape.columns = even_part(product->n, MOST_SUMS / shape.rows, method->column_step);
        shape.shared_size += shape.rows * mpsx_round_up(shape.columns, 16) * (int64_t)sizeof(float);
    }
    return shape;
}

static void finish(const mpsx_cpu_slab *slab, mpsx_cpu_range rows, mpsx_cpu_range columns) {
    const mpsx_cpu_product *product = slab->product;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++) {
        for (int64_t done = 0; done < columns.count; done += MPSX_CPU_CHUNK) {
            mpsx_cpu_range part = mpsx_cpu_part_of(columns, done, MPSX_CPU_CHUNK);
            mpsx_cpu_line out = mpsx_cpu_matrix_row(&product->out, row, part.start);
            float *sums = mpsx_cpu_sums_at(slab, row, part.start), *results = sums;
            if (product->b.codebook) {
                mpsx_cpu_redo_non_finite(sums, product, row, part);
            }
            if (product->c.address || product->alpha != 1) {
                float buffer[MPSX_CPU_CHUNK];
                mpsx_cpu_line c = mpsx_cpu_matrix_row(&product->c, row, part.start);
                const float *addend =
                    c.address ? mpsx_cpu_read_floats(&c, part.count, buffer) : NULL;
                results = mpsx_cpu_floats_or(&out, sums);
                mpsx_cpu_isa.scale_add(results, product->alpha, sums, product->beta, addend,
                                       part.count);
            }
            mpsx_cpu_write_floats(&out, results, part.count);
        }
    }
}

/* A band is a range of the slab's rows. Task numbers run over column steps, then bands. */
typedef struct {
    mpsx_cpu_slab slab;
    const mpsx_cpu_method *method;
    int64_t band_rows, steps_per_band;
} slab_job;

static void prepare_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const slab_job *job = argument;
    int64_t step = job->method->row_step;
    job->method->prepare(
        &job->slab, mpsx_cpu_part_of(job->slab.rows, begin * step, (end - begin) * step), scratch);
}

static void multiply_columns(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const slab_job *job = argument;
    const mpsx_cpu_slab *slab = &job->slab;
    const mpsx_cpu_method *method = job->method;
    bool is_last = slab->depth.start + slab->depth.count == slab->product->k;
    while (begin < end) {
        int64_t band = begin / job->steps_per_band, first = begin % job->steps_per_band;
        int64_t steps = even_part(mpsx_min(end - begin, job->steps_per_band - first),
                                  method->most_columns / method->column_step, 1);
        mpsx_cpu_range rows = mpsx_cpu_part_of(slab->rows, band * job->band_rows, job->band_rows);
        mpsx_cpu_range columns = mpsx_cpu_part_of(slab->columns, first * method->column_step,
                                                  steps * method->column_step);
        method->multiply(slab, rows, columns, scratch);
        if (is_last && !slab->takes_addend) {
            finish(slab, rows, columns);
        }
        begin += steps;
    }
}

static void run_slab(slab_job *job, const mpsx_cpu_context *context) {
    const mpsx_cpu_method *method = job->method;
    int64_t rows = job->slab.rows.count, row_steps = mpsx_divide_up(rows, method->row_step);
    double depth = (double)job->slab.depth.count;
    if (job->slab.prepared) {
        mpsx_cpu_parallel(context, row_steps,
                          PREPARE_COST * depth * (double)rows / (double)row_steps, prepare_rows,
                          job);
    }

    if (method->begin) {
        method->begin(&job->slab, context);
    }

    /* Each band reads the right operand again, so rows are split only when columns run short. */
    job->steps_per_band = mpsx_divide_up(job->slab.columns.count, method->column_step);
    int64_t width = mpsx_cpu_width(context), bands = 1;
    if (width > 1 && job->steps_per_band < TASKS_PER_THREAD * width) {
        bands = mpsx_divide_up(TASKS_PER_THREAD * width, job->steps_per_band);
        bands = mpsx_min(bands, mpsx_divide_up(row_steps, 8));
    }
    if (width > 1 && rows >= 2 * TALL_BAND_ROWS) {
        /* A tall band is read again by each task, so there the tasks must be wide too. */
        int64_t tasks_per_band = mpsx_divide_up(job->slab.columns.count, WIDE_TASK_COLUMNS);
        bands = mpsx_max(bands, mpsx_min(mpsx_divide_up(TASKS_PER_THREAD * width, tasks_per_band),
                                         mpsx_min(rows / TALL_BAND_ROWS, row_steps)));
    }
    job->band_rows = mpsx_divide_up(row_steps, bands) * method->row_step;
    bands = mpsx_divide_up(rows, job->band_rows);
    double cost = method->weight_cost + method->multiply_add_cost * (double)rows / (double)bands;
    mpsx_cpu_parallel_within(context, method->most_parts_per_thread, bands * job->steps_per_band,
                             cost * depth * (double)method->column_step, multiply_columns, job);
}

static void run_product(const mpsx_cpu_product *product, const mpsx_cpu_method *method,
                        const slab_shape *shape, const mpsx_cpu_context *context) {
    slab_job job = {.slab.product = product, .method = method};
    mpsx_cpu_slab *slab = &job.slab;
    slab->prepared = shape->prepared_size > 0 ? context->shared : NULL;
    slab->takes_addend = method->can_add && shape->sums_in_out && !product->b.codebook &&
                         product->c.address && mpsx_cpu_has_float_rows(&product->c) &&
                         product->alpha == 1 && product->beta == 1;
    for (int64_t row = 0; row < product->m; row += shape->rows) {
        slab->rows = mpsx_cpu_part_of((mpsx_cpu_range){0, product->m}, row, shape->rows);
        for (int64_t column = 0; column < product->n; column += shape->columns) {
            slab->columns =
                mpsx_cpu_part_of((mpsx_cpu_range){0, product->n}, column, shape->columns);
            if (shape->sums_in_out) {
                slab->sums = (float *)mpsx_cpu_matrix_address(&product->out, row, column);
                slab->sums_stride = product->out.row_stride;
            } else {
                slab->sums = (float *)(context->shared + shape->prepared_size);
                slab->sums_stride = mpsx_round_up(shape->columns, 16);
            }
            for (int64_t done = 0; done < product->k; done += shape->depth) {
                slab->depth = mpsx_cpu_part_of((mpsx_cpu_range){0, product->k}, done, shape->depth);
                run_slab(&job, context);
            }
        }
    }
}

/* The first product of the batch. With `transpose`, it is out.T = b.T @ a.T. */
static mpsx_cpu_product product_of(const mpsx_matmul_command *matmul, bool transpose) {
    mpsx_cpu_matrix a = mpsx_cpu_matrix_of(&matmul->a, matmul->a_codebook);
    mpsx_cpu_matrix b = mpsx_cpu_matrix_of(&matmul->b, matmul->b_codebook);
    mpsx_cpu_matrix c = mpsx_cpu_matrix_of(&matmul->c, NULL);
    mpsx_cpu_matrix out = mpsx_cpu_matrix_of(&matmul->out, NULL);
    return (mpsx_cpu_product){
        .a = transpose ? mpsx_cpu_transposed(b) : a,
        .b = transpose ? mpsx_cpu_transposed(a) : b,
        .c = transpose ? mpsx_cpu_transposed(c) : c,
        .out = transpose ? mpsx_cpu_transposed(out) : out,
        .m = transpose ? matmul->n : matmul->m,
        .n = transpose ? matmul->m : matmul->n,
        .k = matmul->k,
        .alpha = matmul->alpha,
        .beta = matmul->beta,
        .precision = matmul->precision,
    };
}

typedef struct {
    const mpsx_cpu_step *step;
    const mpsx_cpu_method *method;
    mpsx_cpu_product first;
    slab_shape shape;
} batch_job;

static void run_batch(const batch_job *job, int64_t begin, int64_t end,
                      const mpsx_cpu_context *context) {
    const mpsx_matmul_command *matmul = &job->step->command->matmul;
    bool transpose = job->step->product.transposed;
    const int64_t *strides[] = {matmul->a.strides, matmul->b.strides, matmul->out.strides,
                                matmul->c.strides};
    mpsx_cpu_walk batch;
    mpsx_cpu_walk_start(&batch, matmul->out.rank - 2, matmul->out.shape, matmul->c.memory ? 4 : 3,
                        strides, begin);
    mpsx_cpu_product product = job->first;
    product.a.batch_position = product.b.batch_position = batch.position;
    for (; begin < end; begin++, mpsx_cpu_walk_next(&batch)) {
        product.a.first = batch.offsets[transpose];
        product.b.first = batch.offsets[!transpose];
        product.out.first = batch.offsets[2];
        product.c.first = matmul->c.memory ? batch.offsets[3] : 0;
        run_product(&product, job->method, &job->shape, context);
    }
}

static void run_batch_alone(const void *argument, int64_t begin, int64_t end, void *scratch) {
    mpsx_cpu_context context = mpsx_cpu_nested_context(scratch);
    run_batch(argument, begin, end, &context);
}

static const mpsx_cpu_method *usable_method(const mpsx_cpu_method *method,
                                            const mpsx_cpu_product *product) {
    return method->fails_after_fork && mpsx_cpu_fork_count() > 0 ? mpsx_cpu_gemm_method(product)
                                                                 : method;
}

void mpsx_cpu_run_matmul(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_matmul_command *matmul = &step->command->matmul;
    batch_job job = {.step = step, .first = product_of(matmul, step->product.transposed)};
    const mpsx_cpu_method *method = usable_method(step->product.method, &job.first);
    job.method = method;
    job.shape = shape_slabs(&job.first, method);

    int64_t count = mpsx_shape_size(matmul->out.rank - 2, matmul->out.shape);
    double cost = method->weight_cost + method->multiply_add_cost * (double)job.first.m;
    cost = PRODUCT_COST + cost * (double)job.first.n * (double)job.first.k;
    bool one_thread_each =
        count >= TASKS_PER_THREAD * mpsx_cpu_width(context) || cost < SMALL_PRODUCT_COST;
    if (count > 1 && one_thread_each && job.shape.shared_size <= MPSX_CPU_NESTED_SHARED_SIZE) {
        mpsx_cpu_parallel(context, count, cost, run_batch_alone, &job);
    } else if (mpsx_cpu_reserve(context, job.shape.shared_size)) {
        run_batch(&job, 0, count, context);
    }
}

/* The methods are at their best with more columns than rows, and with contiguous rows to write. */
static bool is_better_transposed(const mpsx_matmul_command *matmul) {
    if (matmul->b_codebook) {
        return false;
    }
    if (mpsx_min(matmul->m, matmul->n) <= FEW_COLUMNS) {
        return matmul->n < matmul->m;
    }
    mpsx_cpu_matrix out = mpsx_cpu_matrix_of(&matmul->out, NULL);
    return !mpsx_cpu_is_row_major(&out);
}

static const mpsx_cpu_method *choose_method(const mpsx_cpu_product *product) {
    static const mpsx_cpu_method *(*const candidates[])(const mpsx_cpu_product *) = {
        mpsx_cpu_integer_gemm_method,   mpsx_cpu_quantized_swapped_method,
        mpsx_cpu_quantized_gemm_method, mpsx_cpu_quantized_gemv_method,
        mpsx_cpu_gemv_method,           mpsx_cpu_accelerate_method,
        mpsx_cpu_swapped_gemm_method,   mpsx_cpu_gemm_method};
    const mpsx_cpu_method *method = NULL;
    for (size_t index = 0; !method; index++) {
        method = candidates[index](product);
    }
    return method;
}

void mpsx_cpu_prepare_matmul(mpsx_cpu_step *step) {
    if (mpsx_cpu_prepare_small_matmul(step)) {
        return;
    }
    const mpsx_matmul_command *matmul = &step->command->matmul;
    step->product.transposed = is_better_transposed(matmul);
    mpsx_cpu_product product = product_of(matmul, step->product.transposed);
    step->product.method = choose_method(&product);
    step->name = step->product.method->name;
}

void mpsx_cpu_multiply(const mpsx_cpu_product *product, mpsx_cpu_context *context) {
    const mpsx_cpu_method *method = usable_method(choose_method(product), product);
    slab_shape shape = shape_slabs(product, method);
    if (mpsx_cpu_reserve(context, shape.shared_size)) {
        run_product(product, method, &shape, context);
    }
}
