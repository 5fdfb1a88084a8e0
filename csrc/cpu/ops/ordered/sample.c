/* Draws a column from each row, in a few passes over it and with no sorting.
 *
 * top_k becomes a least logit, which is found a few bits at a time. For top_p the winner of the
 * race is tested instead: if the greater logits hold too much, they alone race again. */
#include <math.h>

#include "cpu/access/rows.h"
#include "cpu/ops/step.h"

#define FUNCTION static inline
#include "core/base/noise.h"

#define DIGIT_BITS 11
#define LOGIT_COST 3.0

typedef struct {
    uint64_t key;
    float greatest, sharpness, min_p; /* a weight is exp((logit - greatest) * sharpness) */
} race;

/* Sorts like a value that is not NaN, with both zeros alike. */
static inline uint32_t key_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t magnitude = bits & 0x7fffffff;
    return bits == magnitude ? 0x80000000 + magnitude : 0x80000000 - magnitude;
}

/* The first column with the greatest logit, where NaN is the greatest. */
static int64_t find_likeliest(mpsx_cpu_row *row) {
    float greatest = -INFINITY;
    int64_t best = 0, column = 0;
    for (int64_t start = 0; start < row->length && !isnan(greatest); start += MPSX_CPU_ROW_PIECE) {
        float candidate = mpsx_cpu_isa.greatest(mpsx_cpu_read_piece(row, start),
                                                mpsx_cpu_piece_length(row, start));
        if (candidate > greatest || isnan(candidate)) {
            greatest = candidate;
            best = start;
        }
    }
    const float *logits = mpsx_cpu_read_piece(row, best);
    int64_t last = mpsx_cpu_piece_length(row, best) - 1;
    while (column < last && logits[column] != greatest && !isnan(logits[column])) {
        column++;
    }
    return best + column;
}

/* The key of the count-th greatest logit. */
static uint32_t find_least(mpsx_cpu_row *row, int64_t count) {
    uint64_t found = 0; /* the key's bits from `known` up */
    for (int32_t known = 3 * DIGIT_BITS; known > 0; known -= DIGIT_BITS) {
        int32_t counts[1 << DIGIT_BITS] = {0}, digit = (1 << DIGIT_BITS) - 1;
        for (int64_t start = 0; start < row->length; start += MPSX_CPU_ROW_PIECE) {
            const float *logits = mpsx_cpu_read_piece(row, start);
            for (int64_t i = 0, length = mpsx_cpu_piece_length(row, start); i < length; i++) {
                uint64_t key = key_of(logits[i]);
                if (key >> known == found) {
                    counts[key >> (known - DIGIT_BITS) & digit]++;
                }
            }
        }
        for (; digit > 0 && counts[digit] < count; digit--) {
            count -= counts[digit];
        }
        found = found << DIGIT_BITS | (uint64_t)digit;
    }
    return (uint32_t)found;
}

/* Among the logits whose keys are `least` or more. Returns their total weight. */
static double run_race(mpsx_cpu_row *row, const race *self, uint32_t least, int64_t *winner) {
    float *weights = row->buffers[1], best = -1;
    double total = 0;
    for (int64_t start = 0; start < row->length; start += MPSX_CPU_ROW_PIECE) {
        const float *logits = mpsx_cpu_read_piece(row, start);
        int64_t length = mpsx_cpu_piece_length(row, start);
        for (int64_t i = 0; i < length; i++) {
            float exponent = (logits[i] - self->greatest) * self->sharpness;
            weights[i] = key_of(logits[i]) >= least ? exponent : -INFINITY;
        }
        total += mpsx_cpu_isa.exponentiate(weights, weights, 0, length);
        for (int64_t i = 0; i < length; i++) {
            if (weights[i] == 0 || weights[i] < self->min_p) {
                continue;
            }
            /* A time is at least its share, which spares nearly all of the logarithms. */
            float share = random_share(self->key, (uint32_t)(start + i));
            if (weights[i] > best * share && weights[i] / -log1pf(-share) > best) {
                best = weights[i] / -log1pf(-share);
                *winner = start + i;
            }
        }
    }
    return total;
}

static float logit_at(const mpsx_cpu_row *row, int64_t column) {
    return mpsx_cpu_float_at(&row->source, row->source.first + column * row->source.stride);
}

static int64_t draw(mpsx_cpu_row *row, const race *self, uint32_t least, float top_p) {
    int64_t winner = 0, next = 0;
    double most = top_p * run_race(row, self, least, &winner);
    /* The bound only rises, even if another thread changes the logits meanwhile. */
    while (top_p < 1 && logit_at(row, winner) < self->greatest &&
           key_of(logit_at(row, winner)) >= least) {
        least = key_of(logit_at(row, winner)) + 1;
        if (run_race(row, self, least, &next) < most) {
            break;
        }
        winner = next;
    }
    return winner;
}

static int64_t integer_at(const mpsx_view *view, int64_t index) {
    mpsx_cpu_line line = mpsx_cpu_view_row(view, 0);
    return mpsx_cpu_integer_at(&line, index);
}

static float float_at(const mpsx_view *view, int64_t index) {
    mpsx_cpu_line line = mpsx_cpu_view_row(view, 0);
    return mpsx_cpu_float_at(&line, line.first + index * line.stride);
}

static int64_t sample_row(const mpsx_sample_command *command, mpsx_cpu_row *row, int64_t index) {
    float temperature = float_at(&command->temperature, index),
          top_p = float_at(&command->top_p, index);
    int64_t likeliest = find_likeliest(row), top_k = integer_at(&command->top_k, index);
    race self = {
        .key = race_key((uint64_t)integer_at(&command->seeds, index),
                        (uint64_t)integer_at(&command->positions, index)),
        .greatest = logit_at(row, likeliest),
        .sharpness = sharpness_of(temperature),
        .min_p = float_at(&command->min_p, index),
    };
    if (!isfinite(self.greatest) || !are_valid_settings(temperature, top_p, self.min_p)) {
        return -1;
    }
    if (temperature == 0) {
        return likeliest;
    }
    return draw(row, &self, top_k > 0 && top_k < row->length ? find_least(row, top_k) : 0, top_p);
}

static void sample_rows(const void *argument, int64_t begin, int64_t end, void *scratch) {
    const mpsx_sample_command *command = argument;
    const mpsx_view *logits = &command->logits;
    for (int64_t index = begin; index < end; index++) {
        mpsx_cpu_row row = {
            .source = mpsx_cpu_view_row(logits, index * logits->strides[0]),
            .length = logits->shape[1],
            .buffers = scratch,
            .buffered_start = -1,
        };
        int64_t column = sample_row(command, &row, index);
        mpsx_cpu_line out = mpsx_cpu_view_row(&command->out, index * command->out.strides[0]);
        mpsx_cpu_store_integers(&out, &column, 1);
    }
}

void mpsx_cpu_run_sample(const mpsx_cpu_step *step, mpsx_cpu_context *context) {
    const mpsx_sample_command *command = &step->command->sample;
    mpsx_cpu_parallel(context, command->logits.shape[0],
                      LOGIT_COST * (double)command->logits.shape[1], sample_rows, command);
}
