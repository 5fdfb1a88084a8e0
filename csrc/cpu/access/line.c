#include "cpu/access/line.h"

#include <float.h>
#include <math.h>

#include "cpu/isa/choice.h"

#define CACHE_LINE 64
/* After this many bytes, the processor's own prefetcher takes over. */
#define MOST_PREFETCHED 1024

/* The contiguous case is spelled out so that the compiler vectorizes it. */
#define CONVERT(To, to, to_stride, From, from, from_stride, count)                                 \
    do {                                                                                           \
        To *restrict to_ = (To *)(to);                                                             \
        const From *restrict from_ = (const From *)(from);                                         \
        int64_t to_step_ = (to_stride), from_step_ = (from_stride);                                \
        if (to_step_ == 1 && from_step_ == 1) {                                                    \
            for (int64_t i_ = 0; i_ < (count); i_++) {                                             \
                to_[i_] = (To)from_[i_];                                                           \
            }                                                                                      \
        } else {                                                                                   \
            for (int64_t i_ = 0; i_ < (count); i_++) {                                             \
                to_[i_ * to_step_] = (To)from_[i_ * from_step_];                                   \
            }                                                                                      \
        }                                                                                          \
    } while (0)

/* INTEGER_CASE(ID, Element), for each row of the dtype table that is an integer type of C. */
#define INTEGER_CASES(ID, name, bits, kind, ...) CASE_OF_##kind(ID, bits)
#define CASE_OF_SIGNED(ID, bits) CASE_OF_##bits(ID, int##bits##_t)
#define CASE_OF_UNSIGNED(ID, bits) CASE_OF_##bits(ID, uint##bits##_t)
#define CASE_OF_FLOAT(...)
#define CASE_OF_BOOLEAN(...)
#define CASE_OF_4(...)
#define CASE_OF_8 INTEGER_CASE
#define CASE_OF_16 INTEGER_CASE
#define CASE_OF_32 INTEGER_CASE
#define CASE_OF_64 INTEGER_CASE

/* A bool or a 4-bit element. */
static inline int narrow_element(const mpsx_cpu_line *line, int64_t index) {
    const uint8_t *bytes = (const uint8_t *)line->address;
    int64_t at = line->first + index * line->stride;
    if (line->dtype == MPSX_BOOL) {
        return bytes[at] != 0;
    }
    int sign = line->dtype == MPSX_INT4 ? 8 : 0;
    return ((bytes[at >> 1] >> (at & 1) * 4 & 15) ^ sign) - sign;
}

#define MOVE(Element)                                                                              \
    do {                                                                                           \
        if (source_stride == 0 && out_stride == 1) {                                               \
            CONVERT(Element, out, 1, Element, source, 0, count);                                   \
        } else if (source_stride == -1 && out_stride == 1) {                                       \
            CONVERT(Element, out, 1, Element, source, -1, count);                                  \
        } else {                                                                                   \
            CONVERT(Element, out, out_stride, Element, source, source_stride, count);              \
        }                                                                                          \
    } while (0)

static void move(void *out, int64_t out_stride, const void *source, int64_t source_stride,
                 int32_t item_size, int64_t count) {
    if (out_stride == 1 && source_stride == 1) {
        memcpy(out, source, (size_t)(count * item_size));
    } else if (item_size == 1) {
        MOVE(uint8_t);
    } else if (item_size == 2) {
        MOVE(uint16_t);
    } else if (item_size == 4) {
        MOVE(uint32_t);
    } else {
        MOVE(uint64_t);
    }
}

static void stream(char *out, const char *source, int64_t size) {
    mpsx_cpu_isa.stream(out, source, size, source);
}

static void stream_elements(char *out, const char *source, int64_t source_stride, int32_t item_size,
                            int64_t count) {
    if (source_stride == 1) {
        stream(out, source, count * item_size);
        return;
    }
    for (int64_t done = 0; done < count; done += MPSX_CPU_CHUNK) {
        _Alignas(CACHE_LINE) char gathered[MPSX_CPU_CHUNK * sizeof(uint64_t)];
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, count - done);
        move(gathered, 1, source + done * source_stride * item_size, source_stride, item_size,
             length);
        stream(out + done * item_size, gathered, length * item_size);
    }
}

static void load_halves(float *values, const mpsx_cpu_line *line, int64_t count) {
    const uint16_t *halves = (const uint16_t *)mpsx_cpu_line_address(line);
    if (line->stride == 1) {
        mpsx_cpu_isa.load_rows(values, 0, halves, 0, line->dtype, 1, count);
        return;
    }
    for (int64_t done = 0; done < count; done += MPSX_CPU_CHUNK) {
        uint16_t gathered[MPSX_CPU_CHUNK];
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, count - done);
        move(gathered, 1, halves + done * line->stride, line->stride, 2, length);
        mpsx_cpu_isa.load_rows(values + done, 0, gathered, 0, line->dtype, 1, length);
    }
}

void mpsx_cpu_load_floats(float *values, const mpsx_cpu_line *line, int64_t count) {
    switch (line->dtype) {
    case MPSX_FLOAT32:
        CONVERT(float, values, 1, float, mpsx_cpu_line_address(line), line->stride, count);
        break;
    case MPSX_FLOAT16:
    case MPSX_BFLOAT16:
        load_halves(values, line, count);
        break;
#define INTEGER_CASE(ID, Element)                                                                  \
    case MPSX_##ID:                                                                                \
        CONVERT(float, values, 1, Element, mpsx_cpu_line_address(line), line->stride, count);      \
        break;
        MPSX_DTYPE_TABLE(INTEGER_CASES)
#undef INTEGER_CASE
    default:
        if (mpsx_is_4bit(line->dtype) && line->stride == 1 && line->first % 2 == 0) {
            mpsx_cpu_isa.load_nibbles(values, (const uint8_t *)line->address + line->first / 2,
                                      line->dtype == MPSX_INT4, count);
            break;
        }
        for (int64_t index = 0; index < count; index++) {
            values[index] = (float)narrow_element(line, index);
        }
    }
}

void mpsx_cpu_store_floats(const mpsx_cpu_line *line, const float *values, int64_t count) {
    char *address = mpsx_cpu_line_address(line);
    if (line->dtype == MPSX_FLOAT32 && line->bypasses_cache) {
        stream(address, (const char *)values, count * (int64_t)sizeof *values);
        return;
    }
    if (line->dtype == MPSX_FLOAT32) {
        CONVERT(float, address, line->stride, float, values, 1, count);
        return;
    }
    if (line->stride == 1 && !line->bypasses_cache) {
        mpsx_cpu_isa.store_halves((uint16_t *)address, line->dtype, values, count);
        return;
    }
    for (int64_t done = 0; done < count; done += MPSX_CPU_CHUNK) {
        uint16_t halves[MPSX_CPU_CHUNK];
        int64_t length = mpsx_min(MPSX_CPU_CHUNK, count - done);
        mpsx_cpu_isa.store_halves(halves, line->dtype, values + done, length);
        if (line->bypasses_cache) {
            stream(address + 2 * done, (const char *)halves, 2 * length);
        } else {
            move((uint16_t *)address + done * line->stride, line->stride, halves, 1, 2, length);
        }
    }
}

void mpsx_cpu_load_integers(int64_t *values, const mpsx_cpu_line *line, int64_t count) {
    switch (line->dtype) {
#define INTEGER_CASE(ID, Element)                                                                  \
    case MPSX_##ID:                                                                                \
        CONVERT(int64_t, values, 1, Element, mpsx_cpu_line_address(line), line->stride, count);    \
        break;
        MPSX_DTYPE_TABLE(INTEGER_CASES)
#undef INTEGER_CASE
    default:
        for (int64_t index = 0; index < count; index++) {
            values[index] = narrow_element(line, index);
        }
    }
}

void mpsx_cpu_store_integers(const mpsx_cpu_line *line, const int64_t *values, int64_t count) {
    switch (line->dtype) {
#define INTEGER_CASE(ID, Element)                                                                  \
    case MPSX_##ID:                                                                                \
        CONVERT(Element, mpsx_cpu_line_address(line), line->stride, int64_t, values, 1, count);    \
        break;
        MPSX_DTYPE_TABLE(INTEGER_CASES)
        INTEGER_CASE(BOOL, bool)
#undef INTEGER_CASE
    default:
        for (int64_t index = 0; index < count; index += 2) {
            int64_t high = index + 1 < count ? values[index + 1] & 15 : 0;
            line->address[(line->first + index) >> 1] = (char)((values[index] & 15) | high << 4);
        }
    }
}

/* Truncates and saturates, so that storing the integers as `dtype` loses nothing more. */
static void truncate_floats(int64_t *integers, const float *values, mpsx_dtype dtype,
                            int64_t count) {
    if (dtype == MPSX_BOOL) {
        for (int64_t index = 0; index < count; index++) {
            integers[index] = values[index] != 0;
        }
        return;
    }
    bool is_signed = mpsx_is_signed_integer(dtype);
    int32_t value_bits = mpsx_bits(dtype) - is_signed;
    int64_t highest = (int64_t)(UINT64_MAX >> (64 - value_bits));
    int64_t lowest = is_signed ? -highest - 1 : 0;
    float limit = ldexpf(1, value_bits);
    for (int64_t index = 0; index < count; index++) {
        float value = values[index];
        if (value >= limit) {
            integers[index] = highest;
        } else if (value > (float)lowest) {
            integers[index] = value < 0x1p63f ? (int64_t)value : (int64_t)(uint64_t)value;
        } else {
            integers[index] = isnan(value) ? 0 : lowest;
        }
    }
}

/* To float32, with the last bit set if any were lost, so that rounding again gives what rounding
 * once would have. */
static float round_to_odd(int64_t integer, bool is_signed) {
    bool is_negative = is_signed && integer < 0;
    uint64_t magnitude = is_negative ? -(uint64_t)integer : (uint64_t)integer;
    int lost = (int)mpsx_max(64 - FLT_MANT_DIG - __builtin_clzll(magnitude | 1), 0);
    uint64_t kept = magnitude >> lost;
    float value = (float)((kept | (kept << lost != magnitude)) << lost);
    return is_negative ? -value : value;
}

static void convert_chunk(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t count) {
    float buffer[MPSX_CPU_CHUNK];
    int64_t integers[MPSX_CPU_CHUNK];
    if (out->dtype == MPSX_BFLOAT16 && mpsx_is_integer(source->dtype)) {
        mpsx_cpu_load_integers(integers, source, count);
        for (int64_t index = 0; index < count; index++) {
            buffer[index] = round_to_odd(integers[index], mpsx_is_signed_integer(source->dtype));
        }
        mpsx_cpu_store_floats(out, buffer, count);
        return;
    }
    if (mpsx_is_float(out->dtype)) {
        float *destination = mpsx_cpu_floats_or(out, buffer);
        mpsx_cpu_write_floats(out, mpsx_cpu_read_floats(source, count, destination), count);
        return;
    }
    if (mpsx_is_float(source->dtype)) {
        truncate_floats(integers, mpsx_cpu_read_floats(source, count, buffer), out->dtype, count);
    } else {
        mpsx_cpu_load_integers(integers, source, count);
    }
    mpsx_cpu_store_integers(out, integers, count);
}

void mpsx_cpu_copy_line(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t count) {
    int64_t done = 0;
    if (out->dtype == source->dtype && !mpsx_is_4bit(out->dtype)) {
        char *to = mpsx_cpu_line_address(out), *from = mpsx_cpu_line_address(source);
        if (out->bypasses_cache) {
            stream_elements(to, from, source->stride, mpsx_item_size(out->dtype), count);
        } else {
            move(to, out->stride, from, source->stride, mpsx_item_size(out->dtype), count);
        }
        return;
    }
    if (out->dtype == source->dtype && source->stride == 1 && source->first % 2 == 0) {
        memcpy(out->address + out->first / 2, source->address + source->first / 2,
               (size_t)count / 2);
        done = count - count % 2;
    }
    for (; done < count; done += MPSX_CPU_CHUNK) {
        mpsx_cpu_line to = mpsx_cpu_line_from(*out, done), from = mpsx_cpu_line_from(*source, done);
        convert_chunk(&to, &from, mpsx_min(MPSX_CPU_CHUNK, count - done));
    }
}

void mpsx_cpu_copy_before(const mpsx_cpu_line *out, const mpsx_cpu_line *source, int64_t count,
                          int64_t upcoming) {
    if (source->stride != 1 || mpsx_is_4bit(source->dtype)) {
        mpsx_cpu_copy_line(out, source, count);
        return;
    }
    int64_t item_size = mpsx_item_size(source->dtype), size = count * item_size;
    const char *from = mpsx_cpu_line_address(source), *ahead = from + upcoming * item_size;
    if (out->bypasses_cache && out->dtype == source->dtype) {
        mpsx_cpu_isa.stream(mpsx_cpu_line_address(out), from, size,
                            size <= 2 * MOST_PREFETCHED ? ahead : from);
        return;
    }
    for (int64_t done = 0; done < mpsx_min(size, MOST_PREFETCHED); done += CACHE_LINE) {
        __builtin_prefetch(ahead + done);
    }
    mpsx_cpu_copy_line(out, source, count);
}

void mpsx_cpu_clear_line(const mpsx_cpu_line *out, int64_t count) {
    static const union {
        uint8_t byte;
        uint16_t half;
        uint32_t word;
        uint64_t whole;
    } zero = {.whole = 0};
    move(mpsx_cpu_line_address(out), out->stride, &zero, 0, mpsx_item_size(out->dtype), count);
}
