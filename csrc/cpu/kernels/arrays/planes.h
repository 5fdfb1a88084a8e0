/* Moves a plane of elements bit for bit: see mpsx_cpu_plane. */

#define PIECE 16
#define FEWEST_IN_A_LOOP 8

/* Deep among the branches of a larger function, GCC takes loops for cold and leaves them scalar. */
#define APART static __attribute__((noinline))

#define FOR_PLANE(rows, columns)                                                                   \
    for (int64_t row = 0; row < (rows); row++)                                                     \
        for (int64_t column = 0; column < (columns); column++)

/* As a vector, since the compiler may make a slow string instruction of memcpy. */
INLINE void move_piece(int piece, char *to, const char *from) {
#define MOVE_IF(bytes)                                                                             \
    if (piece == bytes) {                                                                          \
        typedef uint32_t vector __attribute__((vector_size(bytes), aligned(1), may_alias));        \
        *(vector *)to = *(const vector *)from;                                                     \
        return;                                                                                    \
    }
    MOVE_IF(64)
    MOVE_IF(32)
    MOVE_IF(16)
    memcpy(to, from, (size_t)piece);
}

/* Rows of `piece` bytes or more. The last piece of each may overlap the one before. */
INLINE void move_rows_in(int piece, bool repeats, int size, char *to, int64_t to_stride,
                         const char *from, int64_t from_stride, int64_t rows, int64_t length) {
    typedef uint64_t longs __attribute__((vector_size(sizeof(words))));
    for (; rows > 0; rows--, to += to_stride, from += from_stride) {
        uint64_t bits = 0;
        memcpy(&bits, from, repeats ? (size_t)size : 0);
        const longs pattern = (longs){0} + bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)));
        int64_t last = length - piece, at = 0;
        if (last > 0) {
            do {
                move_piece(piece, to + at, repeats ? (const char *)&pattern : from + at);
                at += piece;
                __asm__("" : "+r"(at)); /* or the compiler makes a call of this loop */
            } while (piece == sizeof(words) && at < last);
        }
        move_piece(piece, to + last, repeats ? (const char *)&pattern : from + last);
    }
}

/* With `repeats`, each row is filled with its first element. */
INLINE void move_rows(bool repeats, int size, char *to, const char *from, mpsx_cpu_plane plane) {
    int64_t length = plane.columns * size;
#define IN_PIECES_OF(piece)                                                                        \
    if (piece <= (int)sizeof(words) && piece >= (repeats ? size : 1) && length >= piece) {         \
        move_rows_in(piece, repeats, size, to, plane.to_row * size, from, plane.from_row * size,   \
                     plane.rows, length);                                                          \
        return;                                                                                    \
    }
    IN_PIECES_OF(64)
    IN_PIECES_OF(32)
    IN_PIECES_OF(16)
    IN_PIECES_OF(8)
    IN_PIECES_OF(4)
    IN_PIECES_OF(2)
    IN_PIECES_OF(1)
}

#ifdef __clang__
#define SHUFFLE(Vector, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(Vector, a, b, ...) __builtin_shuffle(a, b, (Vector){__VA_ARGS__})
#endif
/* The lanes that interleave two vectors of `n`, from lane `i` of each. */
#define ZIP_2(i, n) (i), (i) + (n)
#define ZIP_4(i, n) ZIP_2(i, n), ZIP_2((i) + 1, n)
#define ZIP_8(i, n) ZIP_4(i, n), ZIP_4((i) + 2, n)
#define ZIP_16(i, n) ZIP_8(i, n), ZIP_8((i) + 4, n)

/* The loops that need an element's type, with N of them to a piece. */
#define DEFINE_MOVES(Element, N)                                                                   \
    /* Interleaving the two halves of a square, log2(N) times over, transposes it. */              \
    INLINE void transpose_square_##N(Element *to, int64_t to_stride, const Element *from,          \
                                     int64_t from_stride) {                                        \
        typedef Element piece __attribute__((vector_size(PIECE)));                                 \
        piece lines[N], next[N];                                                                   \
        UNROLL for (int i = 0; i < N; i++) {                                                       \
            memcpy(&lines[i], from + i * from_stride, PIECE);                                      \
        }                                                                                          \
        UNROLL for (int round = 0; round < __builtin_ctz(N); round++) {                            \
            UNROLL for (int i = 0; i < N / 2; i++) {                                               \
                next[2 * i] = SHUFFLE(piece, lines[i], lines[i + N / 2], ZIP_##N(0, N));           \
                next[2 * i + 1] = SHUFFLE(piece, lines[i], lines[i + N / 2], ZIP_##N(N / 2, N));   \
            }                                                                                      \
            UNROLL for (int i = 0; i < N; i++) {                                                   \
                lines[i] = next[i];                                                                \
            }                                                                                      \
        }                                                                                          \
        UNROLL for (int i = 0; i < N; i++) {                                                       \
            memcpy(to + i * to_stride, &lines[i], PIECE);                                          \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    /* For the compiler to vectorize, which it does when `count` is a constant. */                 \
    INLINE void interleave_##N(int count, Element *restrict to, const Element *restrict from,      \
                               int64_t stride, int64_t length) {                                   \
        INDEPENDENT for (int64_t at = 0; at < length; at++) {                                      \
            UNROLL for (int i = 0; i < count; i++) {                                               \
                to[at * count + i] = from[i * stride + at];                                        \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    INLINE void deinterleave_##N(int count, Element *restrict to, const Element *restrict from,    \
                                 int64_t stride, int64_t length) {                                 \
        INDEPENDENT for (int64_t at = 0; at < length; at++) {                                      \
            UNROLL for (int i = 0; i < count; i++) {                                               \
                to[i * stride + at] = from[at * count + i];                                        \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    APART bool try_transposing_##N(Element *to, const Element *from, mpsx_cpu_plane plane) {       \
        int64_t rows = plane.rows, columns = plane.columns;                                        \
        if (N == 4 && rows >= LANES && columns >= LANES) {                                         \
            load_columns((float *)to, plane.to_row, from, plane.from_column, MPSX_FLOAT32, rows,   \
                         columns);                                                                 \
        } else if (columns <= 4 && plane.to_row == columns && rows >= FEWEST_IN_A_LOOP) {          \
            WITH_FEW(columns, interleave_##N, to, from, plane.from_column, rows);                  \
        } else if (rows <= 4 && plane.from_column == rows && columns >= FEWEST_IN_A_LOOP) {        \
            WITH_FEW(rows, deinterleave_##N, to, from, plane.to_row, columns);                     \
        } else if (rows >= N && columns >= N) {                                                    \
            FOR_PLANE_SQUARES(N, transpose_square_##N(                                             \
                                     to + top * plane.to_row + left, plane.to_row,                 \
                                     from + left * plane.from_column + top, plane.from_column));   \
        } else {                                                                                   \
            return false;                                                                          \
        }                                                                                          \
        return true;                                                                               \
    }                                                                                              \
                                                                                                   \
    APART void move_plane_##N(Element *restrict to, const Element *restrict from,                  \
                              mpsx_cpu_plane plane) {                                              \
        int64_t rows = plane.rows, columns = plane.columns, step = plane.from_column;              \
        if (plane.to_column == 1 && plane.from_row == 1 && rows > 1 && columns > 1 &&              \
            (step != 0 || columns <= 4) && try_transposing_##N(to, from, plane)) {                 \
            return;                                                                                \
        }                                                                                          \
        if (plane.to_column == 1 && step == 0) {                                                   \
            move_rows(true, sizeof *to, (char *)to, (const char *)from, plane);                    \
        } else if (columns < FEWEST_IN_A_LOOP && rows > columns) {                                 \
            FOR_PLANE(columns, rows) {                                                             \
                to[column * plane.to_row + row * plane.to_column] =                                \
                    from[column * plane.from_row + row * step];                                    \
            }                                                                                      \
        } else if (plane.to_column == 1 && step == -1) {                                           \
            FOR_PLANE(rows, columns) {                                                             \
                to[row * plane.to_row + column] = from[row * plane.from_row - column];             \
            }                                                                                      \
        } else if (plane.to_column == 1 && step == 2) {                                            \
            FOR_PLANE(rows, columns) {                                                             \
                to[row * plane.to_row + column] = from[row * plane.from_row + 2 * column];         \
            }                                                                                      \
        } else {                                                                                   \
            FOR_PLANE(rows, columns) {                                                             \
                to[row * plane.to_row + column * plane.to_column] =                                \
                    from[row * plane.from_row + column * step];                                    \
            }                                                                                      \
        }                                                                                          \
    }

/* Calls an inline function with 2, 3 or 4 as a constant first argument. */
#define WITH_FEW(count, function, ...)                                                             \
    ((count) == 2   ? function(2, __VA_ARGS__)                                                     \
     : (count) == 3 ? function(3, __VA_ARGS__)                                                     \
                    : function(4, __VA_ARGS__))

/* The last square each way may overlap the one before. */
#define FOR_PLANE_SQUARES(N, statement)                                                            \
    for (int64_t column = 0; column < columns; column += N) {                                      \
        for (int64_t row = 0; row < rows; row += N) {                                              \
            int64_t top = mpsx_min(row, rows - N), left = mpsx_min(column, columns - N);           \
            statement;                                                                             \
        }                                                                                          \
    }

DEFINE_MOVES(uint8_t, 16)
DEFINE_MOVES(uint16_t, 8)
DEFINE_MOVES(uint32_t, 4)
DEFINE_MOVES(uint64_t, 2)

static void move_plane(void *to, const void *from, const mpsx_cpu_plane *plane) {
    if (plane->to_column == 1 && plane->from_column == 1) {
        move_rows(false, plane->size, to, from, *plane);
    } else if (plane->size == 1) {
        move_plane_16(to, from, *plane);
    } else if (plane->size == 2) {
        move_plane_8(to, from, *plane);
    } else if (plane->size == 4) {
        move_plane_4(to, from, *plane);
    } else {
        move_plane_2(to, from, *plane);
    }
}
