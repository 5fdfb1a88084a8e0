/* Growable host storage. Clearing keeps its capacity, so that warm use allocates nothing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Contiguous bytes, which move when they grow. A zeroed struct is an empty vector. */
typedef struct {
    char *bytes;
    size_t size, capacity;
} mpsx_vector;

bool mpsx_vector_grow(mpsx_vector *vector, size_t extra);
void mpsx_vector_free(mpsx_vector *vector);

static inline bool mpsx_vector_reserve(mpsx_vector *vector, size_t extra) {
    return vector->capacity - vector->size >= extra || mpsx_vector_grow(vector, extra);
}

/* The room must have been reserved. */
static inline void *mpsx_vector_append(mpsx_vector *vector, size_t size) {
    void *added = vector->bytes + vector->size;
    vector->size += size;
    return added;
}

/* Small pieces, aligned to 8 bytes, which never move. A zeroed struct is an empty arena. */
typedef struct {
    struct mpsx_arena_block *first, *current;
    char *next;
    size_t left, capacity;
} mpsx_arena;

bool mpsx_arena_advance(mpsx_arena *arena, size_t size);
void mpsx_arena_clear(mpsx_arena *arena);
void mpsx_arena_free(mpsx_arena *arena);

/* `size` is a multiple of 8. NULL if the host is out of memory. */
static inline void *mpsx_arena_take(mpsx_arena *arena, size_t size) {
    if (arena->left <= size && !mpsx_arena_advance(arena, size)) {
        return NULL;
    }
    void *piece = arena->next;
    arena->next += size;
    arena->left -= size;
    return piece;
}
