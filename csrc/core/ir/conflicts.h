/* Which commands may run at the same time. Two commands conflict if one writes bytes that the other
 * reads or writes, or if both may record a fault, since the first fault is the one to report.
 *
 * Operands are compared by address, from the lowest byte of each to the highest. So memory must be
 * planned, and two loans of the same bytes are seen to be the same. */
#pragma once

#include "core/ir/command.h"

/* A limit keeps the cost of adding a command constant. */
#define MPSX_MAX_UNORDERED_RANGES 128

typedef struct {
    uintptr_t begin, end;
    bool is_written;
} mpsx_byte_range;

/* What some commands touch, of which no two conflict. */
typedef struct {
    int32_t count;
    bool may_fault;
    mpsx_byte_range ranges[MPSX_MAX_UNORDERED_RANGES];
} mpsx_unordered_set;

static inline void mpsx_unordered_clear(mpsx_unordered_set *set) {
    set->count = 0;
    set->may_fault = false;
}

/* Adds a command, and returns whether it must wait for those before it: it conflicts with one of
 * the set, or the set is full. The set then holds that command alone. */
bool mpsx_unordered_add(mpsx_unordered_set *set, const mpsx_command *command);
