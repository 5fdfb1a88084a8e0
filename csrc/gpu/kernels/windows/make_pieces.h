/* Copies images or weights as pieces of one dtype. Zeros fill up a group's last piece. */
#include "gpu/kernels/common/elements.h"
#include "gpu/kernels/common/indexing.h"
#include "gpu/kernels/windows/arguments.h"

template <int N>
FUNCTION void make_piece(constant PieceArguments &args, Source source, Destination out,
                         Place place) {
    int count = count_before(place.at[2], args.channels, N);
    store_wide_run<N>(out, N * place.at[0],
                      load_run<N>(source, place.at[1], args.channel_stride, count));
}

KERNEL(portable_make_pieces, GROUP_THREADS, PieceArguments, WRITES(out_bytes, 1),
       READS(source_bytes, 2)) {
    BEGIN_KERNEL_EARLY;
    long number = group * GROUP_THREADS + member;
    Place place = locate(args.walk, number);
    follow_earlier_kernels();
    if (number >= args.count) {
        return;
    }
    Source source = open_source(source_bytes, args.source);
    Destination out = {out_bytes, (int)args.dtype, 0};
    if (out.dtype == FLOAT32) {
        make_piece<PIECE_BYTES / 4>(args, source, out, place);
    } else {
        make_piece<PIECE_BYTES / 2>(args, source, out, place);
    }
}
