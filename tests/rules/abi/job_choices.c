/* Arguments that are the usual ones, unless the job's choices make them odd. */
#include "job_parts.h"

uint8_t next_byte(job *self) {
    if (self->options.choice_count == 0) {
        return 0;
    }
    self->options.choice_count--;
    return *self->options.choices++;
}

bool rarely(job *self) {
    return next_byte(self) >= 224;
}

int64_t number(job *self, int64_t usual) {
    static const int64_t extremes[] = {
        INT64_MIN,
        INT64_MIN + 1,
        INT64_MAX,
        INT64_MAX / 2 + 1,
        INT32_MIN,
        INT32_MAX,
        INT64_C(1) << 31,
        INT64_C(1) << 32,
        INT64_C(1) << 43,
        INT64_C(1) << 44,
        65536,
        256,
    };
    uint8_t choice = next_byte(self);
    if (choice < 224) {
        return usual;
    }
    if (choice < 248) {
        return (int8_t)next_byte(self) / (choice < 240 ? 8 : 1);
    }
    return extremes[next_byte(self) % COUNT(extremes)];
}

int32_t small(job *self, int32_t usual) {
    return (int32_t)number(self, usual);
}

double real(job *self, double usual) {
    static const double odd[] = {0, -1, 1e-320, 1e300, INFINITY, -INFINITY, NAN, 0.5};
    return rarely(self) ? odd[next_byte(self) % COUNT(odd)] : usual;
}

/* Fills all of a list, so that any count which the library accepts is safe to read. */
int32_t numbers(job *self, int64_t list[MPSX_MAX_RANK], int32_t count, const int64_t *usual) {
    int32_t chosen = small(self, count);
    for (int32_t axis = 0; axis < MPSX_MAX_RANK; axis++) {
        int64_t value = axis < count ? usual[axis] : 1;
        list[axis] = axis < chosen ? number(self, value) : value;
    }
    return chosen;
}
