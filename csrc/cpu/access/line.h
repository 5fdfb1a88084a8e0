/* Reads, writes and copies lines of any dtype and stride. */
#pragma once

#include "cpu/access/walk.h"

/* How many elements to convert at a time through a buffer on the stack. */
#define MPSX_CPU_CHUNK 512
/* How many rows ahead to prefetch, where rows do not follow one another in memory. */
#define MPSX_CPU_PREFETCH_ROWS 4

/* From any dtype. */
void mpsx_cpu_load_floats(float *values, const mpsx_cpu_line *line, int64_t count);
/* To floats. */
void mpsx_cpu_store_floats(const mpsx_cpu_line *line, const float *values, int64_t count);

/* From and to any dtype but floats, wrapping. A 4-bit destination is as in mpsx_copy_command. */
void mpsx_cpu_load_integers(int64_t *values, const mpsx_cpu_line *line, int64_t count);
void mpsx_cpu_store_integers(const mpsx_cpu_line *line, const int64_t *values, int64_t count);

/* By the rules of mpsx_copy_command. */
void mpsx_cpu_copy_line(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t count);
/* The same, and prefetches the line that lies `upcoming` elements from the source. */
void mpsx_cpu_copy_before(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t count,
                          int64_t upcoming);
/* For a dtype of 8 bits or more. */
void mpsx_cpu_clear_line(const mpsx_cpu_line *out, int64_t count);

/* The line's own memory where it is contiguous float32, and else `buffer`. */
static inline float *mpsx_cpu_floats_or(const mpsx_cpu_line *line, float *buffer) {
    bool is_plain = line->dtype == MPSX_FLOAT32 && line->stride == 1 && !line->bypasses_cache;
    return is_plain ? (float *)line->address + line->first : buffer;
}

static inline const float *mpsx_cpu_read_floats(const mpsx_cpu_line *line, int64_t count,
                                                float *buffer) {
    float *values = mpsx_cpu_floats_or(line, buffer);
    if (values == buffer) {
        mpsx_cpu_load_floats(buffer, line, count);
    }
    return values;
}

/* Stores values unless they are in the line already, as after mpsx_cpu_floats_or. */
static inline void mpsx_cpu_write_floats(const mpsx_cpu_line *line, const float *values,
                                         int64_t count) {
    if (values != mpsx_cpu_floats_or(line, NULL)) {
        mpsx_cpu_store_floats(line, values, count);
    }
}

/* The float that lies `offset` elements from the line's address. */
static inline float mpsx_cpu_float_at(const mpsx_cpu_line *line, int64_t offset) {
    if (line->dtype == MPSX_FLOAT32) {
        return ((const float *)line->address)[offset];
    }
    uint16_t half = ((const uint16_t *)line->address)[offset];
    return line->dtype == MPSX_FLOAT16 ? mpsx_float16_to_float(half) : mpsx_bfloat16_to_float(half);
}

/* One element, of a dtype other than floats. */
static inline int64_t mpsx_cpu_integer_at(const mpsx_cpu_line *line, int64_t index) {
    int64_t value;
    mpsx_cpu_line element = mpsx_cpu_line_from(*line, index);
    mpsx_cpu_load_integers(&value, &element, 1);
    return value;
}
