// The stand-in's functions that a shader calls.
#pragma once

#define STANDIN_LANES 32u

typedef unsigned long standin_word;

struct standin_simd_values {
    standin_word lanes[STANDIN_LANES];
    unsigned active;
};

// A lane's two elements of a matrix.
struct standin_pair {
    float first, second;
};

extern "C" {
void standin_barrier(int line);
unsigned standin_lane(void);
// Waits for the other active lanes. The result lasts until this lane's next call.
const standin_simd_values *standin_exchange(standin_word value, int line);
// The same, but it is a finding if a lane of the SIMD group is not active.
const standin_simd_values *standin_gather(standin_word value, int line);

// Where the lane's first or second element lies in a matrix, as 8 * row + column.
unsigned standin_matrix_cell(int element);
// It is a finding unless all 32 lanes give the same address and layout.
void standin_agree(standin_word address, standin_word layout, int line);
standin_pair standin_multiply_add(standin_pair a, standin_pair b, standin_pair c, int line);

// Called before every load and store.
void standin_touch(const void *address, unsigned long size, bool writes);
}
