"""Chooses each convolution's method, and cuts calls into tasks that suit the caches and the threads."""

import math
from collections.abc import Callable

from darknet.runtime.library import Arithmetic, KernelCall, Kernels, Kind, Tile

_CACHED_FLOATS = 48_000  # a block's input should stay in the second-level cache, beside the weights that pass through
_TASK_FLOATS = 2048  # less work than this does not pay for a task
_TASKS_PER_THREAD = 8
_FEWEST_ROWS = 3  # of a product, in a task
_FEW_FILTERS = 64  # up to here, gathering windows is a large part of a convolution's time
_SUMMED_ROWS = 128  # of a kernel's gradient, for each trip of its sums through the caches
_INT16_GRADIENT_SIDE = 16  # the multiply-adds for each converted value from which a kernel's gradient gains in int16
_DEEPEST_FLOAT_STRIPS = 300  # up to here, a gradient gains more from reading its windows in place than from 16 bits
_GROUP_FLOATS = 200_000  # per thread, of each map that a group of pictures goes through in training
_SHARED_FLOATS = 1_000_000  # the most of those sums that a thread keeps to itself
# What one weight's trip from memory costs, and one value's Winograd transform, both in multiply-adds.
_STREAM_COST = 9
_WIDE_STREAM_COST = 26  # with vectors of 16 floats
_TRANSFORM_COST = 14
_INT8_TRANSFORM_COST = 14
_STRIDED_CHANNELS, _STRIDED_TILES = 64, 40  # the least at which Winograd gains at stride 2
# In a product with fewer weights than this, converting the rows takes longer than int16 saves.
_MIN_INT16_WEIGHTS, _MIN_VNNI_WEIGHTS = 4096, 2048
_MIN_AMX_WEIGHTS = 1024
_AMX_BLOCK_BYTES = 400_000  # of a block's input and output; processors with AMX have 2 MB of second-level cache
_MIN_AMX_PIXELS = 320  # of a block, whose last tiles are partly empty
_WIDEST_AMX_WINDOW = 64  # or stride; AMX copies all the pixels in between
_DEEPEST_INT16 = 2**16  # rounding grows with the root of the depth, and passes bfloat16's near here
_DEEPEST_STRIPS = 1152  # likewise for strips, whose windows share a scale


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _padded(channels: int, lanes: int) -> int:
    return ceil_div(channels, lanes) * lanes


def _suits_winograd(call: KernelCall) -> bool:
    return (call.size, call.stride_y, call.stride_x, call.dilation, call.groups) == (3, 1, 1, 1, 1)


def _winograd_tiles(call: KernelCall, tile: int) -> int:
    side = 2 if tile == Tile.STRIDED else tile
    return call.batch * ceil_div(call.y.h, side) * ceil_div(call.y.w, side)


def kernels_for(call: KernelCall, kernels: Kernels) -> Kernels:
    """The build that suits a convolution: the narrow one, if its filters would leave wide vectors half empty."""
    if kernels.fills_vectors(call) and not _suits_winograd(call):
        return kernels
    filters = call.y.c % kernels.lanes if call.groups == call.x.c == call.y.c else call.y.c
    return kernels.narrow if 0 < filters <= kernels.lanes // 2 and call.kind != Kind.AMX else kernels


def groups_to_merge(groups: int, inputs: int, outputs: int, kernels: Kernels) -> int:
    """How many groups to run as one.

    Groups with fewer filters than a vector has lanes run faster together, with a kernel that is mostly zeros.
    """
    if groups == inputs == outputs:
        return 1
    fitting = (n for n in range(1, kernels.lanes + 1) if groups % n == 0 and n * outputs <= groups * kernels.lanes)
    return max(fitting, default=1)


def _int16_pays(depth: int, filters: int, kernels: Kernels) -> bool:
    least = _MIN_VNNI_WEIGHTS if kernels.has_vnni else _MIN_INT16_WEIGHTS
    return (
        bool(kernels.int16_arithmetic)
        and depth * filters >= least
        and filters > kernels.lanes // 2
        and depth <= _DEEPEST_INT16
    )


def _fills_amx_tiles(call: KernelCall) -> bool:
    """Whether the convolution is large enough to fill AMX's tiles.

    A mobile network's narrowest layers are not, and they are also its most sensitive to bfloat16.
    """
    depth, filters = call.size**2 * call.x.c // call.groups, call.y.c // call.groups
    return min(depth, filters) >= 16 or depth * filters >= _MIN_AMX_WEIGHTS


def suits_amx(call: KernelCall) -> bool:
    is_depthwise = 1 < call.groups == call.x.c
    is_sparse = max(call.stride_x, (call.size - 1) * call.dilation) > _WIDEST_AMX_WINDOW
    return not is_depthwise and not is_sparse and _fills_amx_tiles(call)


def _strided_winograd_pays(call: KernelCall, kernels: Kernels) -> bool:
    if (call.size, call.stride_y, call.stride_x, call.dilation, call.groups) != (3, 2, 2, 1, 1):
        return False
    return min(call.x.c, call.y.c) >= _STRIDED_CHANNELS and _winograd_tiles(call, Tile.STRIDED) >= _STRIDED_TILES


def _int16_strips_pay(call: KernelCall, kernels: Kernels) -> bool:
    depth = call.size**2 * call.x.c
    can_run = call.groups == call.dilation == 1 and call.stride_x * call.x.c % 2 == 0 and depth <= _DEEPEST_STRIPS
    is_wide = call.y.w >= 3 * kernels.rows
    return can_run and is_wide and call.y.c > kernels.lanes // 2 and kernels.has_vnni


def choose_method(call: KernelCall, kernels: Kernels, half: bool = False, trains: bool = False) -> None:
    """Sets a float convolution's kind of call. With `half`, it multiplies in 16 bits where that is faster."""
    inputs, outputs = call.x.c, call.y.c
    if half and kernels.has_amx and suits_amx(call):
        call.kind = Kind.AMX
        return
    call.kind = Kind.DEPTHWISE if 1 < call.groups == inputs == outputs else Kind.GEMM
    if _suits_winograd(call):
        call.tile = _best_tile(call, kernels)
        call.kind = Kind.WINOGRAD if call.tile else Kind.GEMM
    elif not (trains or half) and _strided_winograd_pays(call, kernels):  # it has no gradients, nor gains in 16 bits
        call.kind, call.tile = Kind.WINOGRAD, Tile.STRIDED
    filters = outputs // call.groups
    suits_strips = call.kind == Kind.GEMM and call.size > 1
    if half and suits_strips and _int16_strips_pay(call, kernels):
        call.kind, call.int16 = Kind.STRIPS, True
        return
    if half and call.kind != Kind.DEPTHWISE:
        call.int16 = _int16_pays(inputs if call.tile else call.size**2 * inputs // call.groups, filters, kernels)
    if suits_strips and not call.int16 and call.y.w >= 4 * kernels.rows and filters <= _FEW_FILTERS:
        call.kind = Kind.STRIPS


def sparse_form(dense: KernelCall, kernels: Kernels, half: bool) -> KernelCall:
    """The call that computes a convolution at listed cells, for as many of them as it is faster than the dense one."""
    call = KernelCall.from_buffer_copy(dense)
    call.kind, call.tile = Kind.SPARSE, 0
    call.int16 = half and not call.int8 and _int16_pays(call.size**2 * call.x.c, call.y.c, kernels)
    share = 0.25 if dense.kind in (Kind.WINOGRAD, Kind.AMX) else 0.5
    call.least_cells, call.most_cells = 1, max(int(share * dense.most_cells), 1)
    return call


def _int8_winograd_pays(call: KernelCall, kernels: Kernels) -> bool:
    """Whether Winograd is estimated to beat the plain INT8 product.

    It multiplies 16-bit integers, which take twice as long as bytes where those have a dot product instruction.
    """
    inputs, outputs = call.x.c, call.y.c
    tiles, padded = _winograd_tiles(call, 4), _padded(inputs, 2 * kernels.lanes) + _padded(outputs, kernels.lanes)
    stream = _WIDE_STREAM_COST if kernels.lanes == 16 else _STREAM_COST
    winograd = 36 * (max(tiles, stream) * inputs * outputs + _INT8_TRANSFORM_COST * tiles * padded)
    plain = 9 * call.batch * call.y.h * call.y.w * inputs * outputs / (2 if kernels.has_dot_product else 1)
    return bool(kernels.int16_arithmetic) and winograd < plain


def choose_int8_method(call: KernelCall, kernels: Kernels, winograd_is_exact: Callable[[], bool]) -> None:
    call.kind = Kind.GEMM
    if _suits_winograd(call) and _int8_winograd_pays(call, kernels) and winograd_is_exact():
        call.kind, call.tile = Kind.WINOGRAD, 4


def _best_tile(call: KernelCall, kernels: Kernels) -> int:
    """Winograd's tile side, or 0 if the plain product is cheaper."""
    inputs, outputs = call.x.c, call.y.c
    padded = _padded(inputs, kernels.lanes) + _padded(outputs, kernels.lanes)
    stream = _WIDE_STREAM_COST if kernels.lanes == 16 else _STREAM_COST
    costs = {0: 9 * max(call.batch * call.y.h * call.y.w, stream) * inputs * outputs}
    for tile in (2, 4):
        tiles = _winograd_tiles(call, tile)
        costs[tile] = (tile + 2) ** 2 * (max(tiles, stream) * inputs * outputs + _TRANSFORM_COST * tiles * padded)
    return min(costs, key=costs.__getitem__)


def _cut_for_amx(call: KernelCall, kernels: Kernels, threads: int) -> None:
    """The threads share out whichever is larger, the weights or the maps, so that each reads only its part of that."""
    is_pointwise = (call.size, call.stride_y, call.stride_x, call.pad) == (1, 1, 1, 0)
    height = call.y.h * (call.batch if is_pointwise else 1)  # as in the kernel
    pictures = call.batch * call.y.h // height * call.groups
    channels, filters = call.x.c // call.groups, call.y.c // call.groups
    inputs, outputs = height * call.stride_y * call.x.w * channels, height * call.y.w * filters
    fitting = _AMX_BLOCK_BYTES // (1 if call.int8 else 2)
    panels = ceil_div(filters, 2 * kernels.lanes)
    if panels >= threads and call.size**2 * channels * filters > pictures * (inputs + outputs):
        blocks = ceil_div(inputs, 2 * fitting)
    else:
        for_balance = min(ceil_div(4 * threads, pictures), height * call.y.w // _MIN_AMX_PIXELS)
        blocks = max(ceil_div(inputs + outputs, fitting), for_balance)
        blocks = ceil_div(blocks * pictures, threads) * threads // pictures
    call.block = ceil_div(height, blocks)
    call.span = max(panels // ceil_div(threads * _TASKS_PER_THREAD, ceil_div(height, call.block) * pictures), 1)


def cut_into_tasks(call: KernelCall, kernels: Kernels, threads: int) -> None:
    if call.kind == Kind.AMX:
        _cut_for_amx(call, kernels, threads)
        return
    if call.kind == Kind.SPARSE:  # whose cells are few, so that the threads share out the filters
        call.block, call.span = 2 * kernels.rows, max(ceil_div(call.y.c, 2 * kernels.lanes) // threads, 1)
        return
    wanted = threads * _TASKS_PER_THREAD
    if call.kind not in (Kind.GEMM, Kind.WINOGRAD):
        call.block = max(call.batch * call.y.h // wanted, _TASK_FLOATS // (call.y.w * max(call.x.c, call.y.c)), 1)
        return
    if call.kind == Kind.WINOGRAD:
        rows, depth = _winograd_tiles(call, call.tile), (call.tile + 2) ** 2 * (call.x.c + 2 * kernels.lanes)
        fewest = 24  # enough arithmetic on each weight to hide its trip from memory
    else:
        rows, depth = call.batch * call.y.h * call.y.w, call.size**2 * call.x.c // call.groups + 2 * kernels.lanes
        fewest = 48
    if call.int8 and call.kind == Kind.GEMM:  # narrower values take less room than floats
        depth //= 4
    elif call.int8 or call.int16:
        depth //= 2
    size = min(max(min(_CACHED_FLOATS // depth, rows // wanted), fewest), 192) // kernels.rows * kernels.rows
    blocks, panels = max(rows // size, 1), ceil_div(call.y.c // call.groups, 2 * kernels.lanes)
    if blocks > threads:
        blocks = ceil_div(blocks, threads) * threads
    else:  # on a small map, even blocks that are too short to be efficient beat idle threads
        step = threads // math.gcd(threads, panels * call.groups)
        blocks = max(min(ceil_div(blocks, step) * step, rows // _FEWEST_ROWS), blocks)
    call.block = ceil_div(rows, blocks)
    if blocks >= wanted:
        call.block = ceil_div(call.block, kernels.rows) * kernels.rows
    call.span = max(panels // ceil_div(wanted, blocks * call.groups), 1)


def _int16_gradient_pays(depth: int, filters: int, kernels: Kernels) -> bool:
    """Both factors must be converted, so both must be wide enough."""
    return depth * filters >= _INT16_GRADIENT_SIDE * (depth + filters) * (1 if kernels.has_vnni else 3)


def choose_gradient_method(call: KernelCall, kernels: Kernels, half: bool) -> None:
    """For a kernel's gradient, whose `method` is that of its convolution in float32."""
    depth = call.x.c if call.method == Kind.WINOGRAD else call.size**2 * call.x.c
    if call.method == Kind.STRIPS and (call.dilation > 1 or (half and depth > _DEEPEST_FLOAT_STRIPS)):
        call.method = Kind.GEMM
    if not half or call.method in (Kind.DEPTHWISE, Kind.STRIPS):
        return
    if kernels.has_amx and call.method != Kind.WINOGRAD and _fills_amx_tiles(call):
        call.arithmetic = Arithmetic.ON_AMX
    elif kernels.int16_arithmetic and _int16_gradient_pays(depth, call.y.c, kernels):
        call.arithmetic = Arithmetic.IN_INT16


def cut_gradient_into_tasks(call: KernelCall, floats: int, kernels: Kernels, threads: int) -> None:
    """Each share of the pixels sums into its own copy of the `floats` weights, so large ones are cut by panels."""
    panels, pixels = ceil_div(call.y.c, 2 * kernels.lanes), call.batch * call.y.h * call.y.w
    if call.method in (Kind.DEPTHWISE, Kind.STRIPS):
        call.shares, call.span = min(threads * _TASKS_PER_THREAD, call.batch * call.y.h), panels
        return
    rows = _winograd_tiles(call, call.tile) if call.method == Kind.WINOGRAD else pixels
    wanted = threads * (4 if floats < _CACHED_FLOATS else 1)
    call.shares = max(min(wanted, rows // _SUMMED_ROWS, _SHARED_FLOATS * threads // floats), 1)
    call.span = ceil_div(panels, ceil_div(threads, call.shares))
    own = ceil_div(rows, call.shares)
    most = _SUMMED_ROWS if floats > _CACHED_FLOATS * 8 or call.method != Kind.WINOGRAD else _SUMMED_ROWS // 4
    most *= 1 if call.arithmetic == Arithmetic.IN_FLOAT32 else 2
    call.block = max(ceil_div(own, ceil_div(own, most)), 2)  # one row's pairs and scales take two


def scatter_block(window_floats: int, kernels: Kernels) -> int:
    return min(max(_CACHED_FLOATS // window_floats, 48), 192) // kernels.rows * kernels.rows


def shares_of_pixels(pixels: int, threads: int) -> int:
    """Into how many shares to cut these pixels. A share's sums are in float32, so shares are kept short."""
    return max(min(threads * _TASKS_PER_THREAD, pixels // 64), pixels // 8192, 1)


def pictures_at_a_time(conv: KernelCall, weights: int, threads: int) -> int:
    """How many pictures training takes at a time: what the last-level cache holds, or enough to pay for the weights."""
    fitting = max(_GROUP_FLOATS * threads, 2 * weights) // (conv.y.h * conv.y.w * max(conv.y.c, conv.x.c))
    groups = ceil_div(conv.batch, max(fitting, threads))
    return min(ceil_div(ceil_div(conv.batch, groups), threads) * threads, conv.batch)
