/* What a program tells a kernel. ../library.py reads the named enums, View and KernelCall from this very file. */
#pragma once
#include "vector.h"

enum Kind {
    GEMM,
    WINOGRAD,
    DEPTHWISE,
    STRIPS,
    AMX,
    ADD,
    MULTIPLY,
    AFFINE,
    DEQUANTIZE,
    MAX_POOL,
    MAX_POOL_BYTES,
    MAX_POOL_BFLOAT16,
    AVERAGE_POOL,
    MEAN,
    UPSAMPLE,
    PIXEL_SHUFFLE,
    INTERLEAVE,
    RESIZE,
    RESIZE_AS_OPENCV,
    ATTENTION,
    BANDS,
    BEST_CHANNEL,
    CANDIDATES,
    SPARSE,
    PACK,
    /* for training */
    UNPACK,
    KERNEL_GRADIENT,
    SCATTER,
    MOMENTS,
    NORMALIZE,
    GRADIENT_MOMENTS,
    NORMALIZE_BACK,
    SETTLE,
    SETTLE_BACK,
    UNPOOL
};

enum Activation {
    LINEAR,
    RELU,
    LEAKY,
    RELIE, /* max(x, slope * x): cheap enough to apply inside a register tile */
    MISH,
    SWISH,
    LOGISTIC,
    RELU6,
    RAMP,
    ELU,
    SELU,
    LOGGY,
    TANH,
    HARDTAN,
    LHTAN,
    PLSE,
    STAIR,
    HARD_MISH,
    GELU
};

enum Dtype { FLOAT32, BFLOAT16, BYTES }; /* a 32-bit word holds 2^dtype values; only AMX computes on bfloat16 */

enum Arithmetic { IN_FLOAT32, IN_INT16, ON_AMX };

enum Limit { LONGEST_CHAIN = 8 }; /* of the calls under one of the kind BANDS */

enum Tile { STRIDED = 3 }; /* stands for Winograd's form at stride 2, whose tiles have a side of 2 */

/* Channels-last pixels, `pitch` floats apart, so that a view may be some of a wider buffer's channels.
 * A byte stands for the value step * (byte - zero_point). */
typedef struct {
    i64 base, offset; /* which of a run's buffers (-1 for none), and where in it */
    i64 h, w, c, pitch;
    i64 dtype;
    float step;
    int32_t zero_point;
} View;

INLINE int holds_bytes(const View *view) { return view->dtype == BYTES; }

INLINE float *address(float *const *bases, const View *view) {
    return view->base < 0 ? 0 : bases[view->base] + view->offset;
}

typedef struct Job Job;

typedef struct {
    i64 kind, batch;
    View x, y, other; /* input, output, and a second input */
    i64 size, stride_y, stride_x, pad, dilation, groups;
    i64 activation, final; /* y = final(activation(result) + other) */
    i64 tile;              /* Winograd: the side of an output tile */
    i64 block, span;       /* a task is `block` pixels, tiles or rows, by `span` panels of output channels */
    i64 tasks;
    i64 int8;   /* x holds bytes, the weights are whole numbers, and `scale` is one sum's step */
    i64 int16;  /* the products are those of int16.h */
    i64 method; /* a call that serves a convolution is a copy of that one's, with its kind here */
    i64 turned; /* PACK: swap filters with inputs and mirror the taps, for the way back */
    i64 shares; /* a sum over pixels is kept in this many parts, so that it does not depend on who runs which task */
    i64 adds;   /* KERNEL_GRADIENT: go on from the sums that are there */
    i64 arithmetic;              /* KERNEL_GRADIENT: of its products */
    i64 float16;                 /* normalize.h: the convolution's result is kept in 16 bits */
    i64 skip_y, skip_x;          /* RESIZE: the rows and columns of the resized picture that are cropped off before y */
    i64 weights_base;            /* unless 0, the run's buffer that stands for `weights` */
    View cells;                  /* a list as in sparse.h; UNPOOL: the pool's input */
    i64 least_cells, most_cells; /* unless both are 0, the call runs only if the list's length lies between them */
    float eps, momentum;
    const float *weights, *scale, *bias;
    void (*run_task)(Job *, i64); /* of the build that prepared the call, so that one run may mix builds */
    void (*run_rows)(Job *, i64 first, i64 end); /* the same for some rows of the batch's output */
} KernelCall;

/* One thread's view of the running call. */
struct Job {
    const KernelCall *call;
    float *const *bases;
    const float *weights, *x, *other;
    float *y, *scratch;
    i64 prepared; /* the block whose gathered input is in the scratch, or -1 */
};
