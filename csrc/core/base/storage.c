#include "core/base/storage.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 1024, LARGEST_BLOCK = 1 << 20 };

typedef struct mpsx_arena_block {
    struct mpsx_arena_block *next;
    size_t size;
    char bytes[];
} block;

bool mpsx_vector_grow(mpsx_vector *vector, size_t extra) {
    size_t capacity = 2 * vector->capacity + extra + FIRST_CAPACITY;
    char *bytes = realloc(vector->bytes, capacity);
    if (bytes == NULL) {
        return false;
    }
    vector->bytes = bytes;
    vector->capacity = capacity;
    return true;
}

void mpsx_vector_free(mpsx_vector *vector) {
    free(vector->bytes);
    *vector = (mpsx_vector){0};
}

bool mpsx_arena_advance(mpsx_arena *arena, size_t size) {
    block **link = arena->current != NULL ? &arena->current->next : &arena->first;
    if (*link == NULL || (*link)->size <= size) {
        size_t growth = arena->capacity < LARGEST_BLOCK ? arena->capacity : LARGEST_BLOCK;
        size_t block_size = growth + size + FIRST_CAPACITY;
        block *added = malloc(sizeof *added + block_size);
        if (added == NULL) {
            return false;
        }
        added->next = *link;
        added->size = block_size;
        *link = added;
        arena->capacity += block_size;
    }
    arena->current = *link;
    arena->next = arena->current->bytes;
    arena->left = arena->current->size;
    return true;
}

void mpsx_arena_clear(mpsx_arena *arena) {
    arena->current = NULL;
    arena->left = 0;
}

void mpsx_arena_free(mpsx_arena *arena) {
    for (block *next, *doomed = arena->first; doomed != NULL; doomed = next) {
        next = doomed->next;
        free(doomed);
    }
    *arena = (mpsx_arena){0};
}
