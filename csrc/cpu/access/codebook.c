#include "cpu/access/codebook.h"

#include "cpu/isa/choice.h"

#define GROUPS_AT_ONCE 128
#define SHORTEST_GROUP 8

static inline int64_t block_of(int64_t index, int64_t block) {
    return block == 1 ? index : index / block;
}

mpsx_cpu_line mpsx_cpu_entry_line(const mpsx_blocked_view *extra, const int64_t *position,
                                  int32_t axis) {
    int64_t offset = 0;
    for (int32_t each = 0; each < extra->view.rank; each++) {
        offset += block_of(position[each], extra->block[each]) * extra->view.strides[each];
    }
    int64_t stride = mpsx_changes_along(extra, axis) ? extra->view.strides[axis] : 0;
    return (mpsx_cpu_line){mpsx_view_address(&extra->view), offset, stride, extra->view.dtype,
                           false};
}

int64_t mpsx_cpu_group_length(const mpsx_view *codes, const mpsx_codebook *codebook, int32_t axis) {
    if (mpsx_changes_along(&codebook->table, axis)) {
        return 0;
    }
    const mpsx_blocked_view *extras[] = {&codebook->scale, &codebook->zero_point,
                                         &codebook->min_value};
    int64_t length = 0;
    for (size_t index = 0; index < MPSX_COUNT_OF(extras); index++) {
        if (mpsx_changes_along(extras[index], axis)) {
            if (length != 0 && length != extras[index]->block[axis]) {
                return 0;
            }
            length = extras[index]->block[axis];
        }
    }
    return length != 0 ? length : codes->shape[axis];
}

static void fill(float *values, float value, int64_t count) {
    for (int64_t index = 0; index < count; index++) {
        values[index] = value;
    }
}

/* A line of codes, and where it starts among all the codes. */
typedef struct {
    const mpsx_codebook *codebook;
    mpsx_cpu_line codes;
    int64_t position[MPSX_MAX_RANK];
    int32_t axis;
    bool bypasses_cache;
} cursor;

static void advance(cursor *at, int64_t count) {
    at->codes = mpsx_cpu_line_from(at->codes, count);
    at->position[at->axis] += count;
}

static void load_entries(float *entries, const mpsx_blocked_view *extra, float if_absent,
                         const cursor *at, int64_t count) {
    if (!extra->view.memory) {
        fill(entries, if_absent, count);
        return;
    }
    mpsx_cpu_line line = mpsx_cpu_entry_line(extra, at->position, at->axis);
    mpsx_cpu_load_floats(entries, &line, count);
}

/* The extra's value for each of `count` codes. */
static void spread_entries(float *values, const mpsx_blocked_view *extra, float if_absent,
                           const cursor *at, int64_t count) {
    if (!extra->view.memory || extra->block[at->axis] == 1) {
        load_entries(values, extra, if_absent, at, count);
        return;
    }
    float entries[MPSX_CPU_CHUNK];
    int64_t block = extra->block[at->axis], skipped = at->position[at->axis] % block;
    load_entries(entries, extra, if_absent, at, mpsx_divide_up(skipped + count, block));
    for (int64_t done = 0, entry = 0; done < count; entry++, skipped = 0) {
        int64_t length = mpsx_min(block - skipped, count - done);
        fill(values + done, entries[entry], length);
        done += length;
    }
}

/* Writes `components` values for each code, starting with `first_component` of its entry. */
static void look_up(float *values, const cursor *at, int64_t first_component, int64_t components,
                    int64_t count) {
    const mpsx_codebook *codebook = at->codebook;
    int64_t codes[MPSX_CPU_CHUNK];
    mpsx_cpu_load_integers(codes, &at->codes, count);
    mpsx_cpu_line table = mpsx_cpu_entry_line(&codebook->table, at->position, at->axis);
    table.first += first_component * codebook->component_stride;
    int64_t block = codebook->table.block[at->axis], left = block - at->position[at->axis] % block;
    for (int64_t index = 0; index < count; index++, left--) {
        if (left == 0) {
            table.first += table.stride;
            left = block;
        }
        int64_t entry = table.first + codes[index] * codebook->entry_stride;
        for (int64_t component = 0; component < components; component++) {
            *values++ = mpsx_cpu_float_at(&table, entry + component * codebook->component_stride);
        }
    }
    if (codebook->scale.view.memory) {
        float scales[MPSX_CPU_CHUNK] = {0};
        spread_entries(scales, &codebook->scale, 1, at, count);
        values -= count * components;
        for (int64_t index = 0; index < count; index++) {
            for (int64_t component = 0; component < components; component++) {
                *values++ *= scales[index];
            }
        }
    }
}

static void decode_affine(float *values, const cursor *at, int64_t count) {
    const mpsx_codebook *codebook = at->codebook;
    float scales[MPSX_CPU_CHUNK], zeros[MPSX_CPU_CHUNK], minima[MPSX_CPU_CHUNK];
    mpsx_cpu_load_floats(values, &at->codes, count);
    spread_entries(scales, &codebook->scale, 1, at, count);
    spread_entries(zeros, &codebook->zero_point, 0, at, count);
    spread_entries(minima, &codebook->min_value, -0.0f, at, count);
    mpsx_cpu_isa.apply_affine(values, scales, zeros, minima, (float)codebook->code_offset, count);
}

/* Whole vectors of contiguous codes at a time. */
static void decode_groups(float *values, cursor *at, int64_t group_length, int64_t count) {
    const mpsx_codebook *codebook = at->codebook;
    float scales[GROUPS_AT_ONCE], zeros[GROUPS_AT_ONCE], minima[GROUPS_AT_ONCE], table[256];
    int32_t bits = mpsx_bits(at->codes.dtype);
    mpsx_cpu_groups groups = {
        .bits = bits,
        .is_signed = mpsx_is_signed_integer(at->codes.dtype),
        .bypasses_cache = at->bypasses_cache,
        .code_offset = (float)codebook->code_offset,
        .length = group_length,
        .scales = scales,
        .zeros = zeros,
        .minima = minima,
    };
    if (codebook->scheme == MPSX_SCHEME_LUT) {
        mpsx_cpu_line entries = mpsx_cpu_entry_line(&codebook->table, at->position, at->axis);
        entries.stride = codebook->entry_stride;
        groups.table = mpsx_cpu_read_floats(&entries, 1 << bits, table);
    }
    while (count > 0) {
        groups.skipped = at->position[at->axis] % group_length;
        int64_t length = mpsx_min(count, GROUPS_AT_ONCE * group_length - groups.skipped);
        int64_t group_count = mpsx_divide_up(groups.skipped + length, group_length);
        load_entries(scales, &codebook->scale, 1, at, group_count);
        if (!groups.table) {
            load_entries(zeros, &codebook->zero_point, 0, at, group_count);
            load_entries(minima, &codebook->min_value, -0.0f, at, group_count);
        }
        const uint8_t *codes = (const uint8_t *)at->codes.address + at->codes.first * bits / 8;
        mpsx_cpu_isa.decode_groups(values, codes, &groups, length);
        advance(at, length);
        values += length;
        count -= length;
    }
}

/* Each code stands for several neighbouring values, and the line may start or end among them. */
static void decode_along_vectors(float *values, cursor *at, int64_t component, int64_t count) {
    int64_t length = at->codebook->vector_length;
    while (count > 0) {
        int64_t components = mpsx_min(length - component, count);
        int64_t codes = components == length ? mpsx_min(count / length, MPSX_CPU_CHUNK) : 1;
        look_up(values, at, component, components, codes);
        advance(at, codes);
        values += codes * components;
        count -= codes * components;
        component = 0;
    }
}

static bool starts_on_bytes(const cursor *at, int64_t group_length, int64_t axis_length) {
    bool groups_do =
        group_length >= axis_length || (group_length % 2 == 0 && at->position[at->axis] % 2 == 0);
    return !mpsx_is_4bit(at->codes.dtype) || (at->codes.first % 2 == 0 && groups_do);
}

static void decode(float *values, const mpsx_view *codes, const mpsx_codebook *codebook,
                   const int64_t *position, int32_t axis, int64_t count, bool bypasses_cache) {
    cursor at = {.bypasses_cache = bypasses_cache, .codebook = codebook, .axis = axis};
    int64_t offset = 0, component = 0;
    for (int32_t each = 0; each < codes->rank; each++) {
        at.position[each] = position[each];
        if (codebook->vector_length > 1 && each == codebook->vector_axis) {
            at.position[each] /= codebook->vector_length;
            component = position[each] % codebook->vector_length;
        }
        offset += at.position[each] * codes->strides[each];
    }
    at.codes = mpsx_cpu_view_line(codes, offset, axis);

    if (codebook->vector_length > 1 && codebook->vector_axis == axis) {
        decode_along_vectors(values, &at, component, count);
        return;
    }
    int64_t group_length = mpsx_cpu_group_length(codes, codebook, axis);
    if (codebook->vector_length == 1 && at.codes.stride == 1 && group_length >= SHORTEST_GROUP &&
        starts_on_bytes(&at, group_length, codes->shape[axis])) {
        decode_groups(values, &at, group_length, count);
        return;
    }
    for (int64_t done = 0; done < count; done += MPSX_CPU_CHUNK) {
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, count - done);
        if (codebook->scheme == MPSX_SCHEME_LUT) {
            look_up(values + done, &at, component, 1, length);
        } else {
            decode_affine(values + done, &at, length);
        }
        advance(&at, length);
    }
}

void mpsx_cpu_decode(float *values, const mpsx_view *codes, const mpsx_codebook *codebook,
                     const int64_t *position, int32_t axis, int64_t count) {
    decode(values, codes, codebook, position, axis, count, false);
}

void mpsx_cpu_decode_line(const mpsx_cpu_line *out, const mpsx_view *codes,
                          const mpsx_codebook *codebook, int64_t *position, int32_t axis,
                          int64_t count) {
    if (out->dtype == MPSX_FLOAT32 && out->stride == 1) {
        decode((float *)mpsx_cpu_line_address(out), codes, codebook, position, axis, count,
               out->bypasses_cache);
        return;
    }
    float values[4 * MPSX_CPU_CHUNK];
    for (int64_t done = 0, length; done < count; done += length, position[axis] += length) {
        length = mpsx_min(MPSX_COUNT_OF(values), count - done);
        mpsx_cpu_line part = mpsx_cpu_line_from(*out, done);
        mpsx_cpu_decode(values, codes, codebook, position, axis, length);
        mpsx_cpu_store_floats(&part, values, length);
    }
}
