/* The argument structs, which the planner compiles as C and the kernels as Metal or CUDA. */
#ifndef MPSX_GPU_ARGUMENTS_H
#define MPSX_GPU_ARGUMENTS_H

#define SIMD_LANES 32
#define GROUP_THREADS 256
#define MAX_AXES 16

/* mpsx_dtype, and 0 for an operand that is absent. */
enum {
    ABSENT,
    FLOAT32,
    FLOAT16,
    BFLOAT16,
    INT64,
    INT32,
    INT16,
    INT8,
    UINT64,
    UINT32,
    UINT16,
    UINT8,
    BOOLEAN,
    INT4,
    UINT4,
};

/* n / value is (multiply_high(n, multiplier) + n) >> shift, for n below 2^31. */
typedef struct {
    int64_t value;
    uint32_t multiplier, shift;
} Divisor;

/* Where an array's first element lies in its buffer. Buffers are bound from their start, so that
 * negative strides stay inside them. */
typedef struct {
    int64_t offset; /* bytes */
    int32_t dtype;
    uint16_t phase;  /* its address modulo 16 */
    uint16_t nibble; /* 1 if it is the high half of its byte */
} Operand;

/* Numbers the positions of some axes, the fastest first, and finds each in up to three arrays. */
#define WALK_ARRAYS 3
typedef struct {
    Divisor length;
    int64_t strides[WALK_ARRAYS];
} WalkAxis;

typedef struct {
    int64_t rank;
    WalkAxis axes[MAX_AXES];
} Walk;

/* Shares out rows of items. Each row is cut into segments, and 2^lane_shift neighbouring threads
 * take turns at a segment's items, so that a thread finds its row once for several items. */
typedef struct {
    int64_t rows, items;
    Divisor segments;
    uint32_t lane_shift, items_per_thread;
} Sweep;

/* A sweep over the last axis of some arrays, and a walk over the others. */
typedef struct {
    Sweep sweep;
    int64_t columns, strides[WALK_ARRAYS];
    Walk walk;
} Rows;

/* ---- Copies ---------------------------------------------------------------------------------- */

/* An item is `unit` bytes, which the strides count. With a unit of 0, it is a run of floats. */
#define FLOAT_RUN 4
#define FLOAT_RUNS_PER_THREAD 4
#define UNITS_PER_THREAD(unit) ((unit) > 4 ? 64 / (unit) : 16)
typedef struct {
    Operand source, out;
    int64_t unit;
    Rows rows;
} CopyArguments;

#endif
