"""Chooses each convolution's method, and cuts steps into tasks that suit the caches and the threads."""

from darknet.runtime.library import Kernels, Kind, Step

_CACHED_FLOATS = 48_000  # a block's input should stay in the second-level cache, beside the weights that pass through
_TASK_FLOATS = 2048  # less work than this does not pay for a task
_TASKS_PER_THREAD = 8
_FEW_FILTERS = 64  # up to here, gathering windows is a large part of a convolution's time
_SUMMED_ROWS = 128  # of a kernel's gradient, for each trip of its sums through the caches
_GROUP_FLOATS = 200_000  # per thread, of each map that a group of pictures goes through in training
_SHARED_FLOATS = 1_000_000  # the most of those sums that a thread keeps to itself
# What one weight's trip from memory costs, and one value's Winograd transform, both in multiply-adds.
_STREAM_COST = 9
_WIDE_STREAM_COST = 26  # with vectors of 16 floats
_TRANSFORM_COST = 14


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _winograd_tiles(step: Step, tile: int) -> int:
    return step.batch * _parts(step.y.h, tile) * _parts(step.y.w, tile)


def kernels_for(step: Step, kernels: Kernels) -> Kernels:
    """The build that suits a convolution. It depends on the channels alone, as packed weights are shared."""
    filters = step.y.c % kernels.lanes if step.groups == step.x.c == step.y.c else step.y.c
    return kernels.narrow if 0 < filters <= kernels.lanes // 2 else kernels


def groups_to_merge(groups: int, inputs: int, outputs: int, kernels: Kernels) -> int:
    """Groups with fewer filters than a vector has lanes run faster as one, whose kernel is mostly zeros."""
    if groups == inputs == outputs:
        return 1
    fitting = (n for n in range(1, kernels.lanes + 1) if groups % n == 0 and n * outputs <= groups * kernels.lanes)
    return max(fitting, default=1)


def choose_method(step: Step, kernels: Kernels) -> None:
    inputs, outputs = step.x.c, step.y.c
    step.kind = Kind.DEPTHWISE if 1 < step.groups == inputs == outputs else Kind.GEMM
    if (step.size, step.stride_y, step.stride_x, step.dilation, step.groups) == (3, 1, 1, 1, 1):
        step.tile = _best_tile(step, kernels)
        step.kind = Kind.WINOGRAD if step.tile else Kind.GEMM
    few_filters = outputs // step.groups <= _FEW_FILTERS
    if step.kind == Kind.GEMM and step.size > 1 and few_filters and step.y.w >= 4 * kernels.rows:
        step.kind = Kind.STRIPS


def _best_tile(step: Step, kernels: Kernels) -> int:
    """Winograd's tile side, or 0 if the plain product is cheaper."""
    inputs, outputs = step.x.c, step.y.c
    padded = _parts(inputs, kernels.lanes) * kernels.lanes + _parts(outputs, kernels.lanes) * kernels.lanes
    stream = _WIDE_STREAM_COST if kernels.lanes == 16 else _STREAM_COST
    costs = {0: 9 * max(step.batch * step.y.h * step.y.w, stream) * inputs * outputs}
    for tile in (2, 4):
        tiles = _winograd_tiles(step, tile)
        costs[tile] = (tile + 2) ** 2 * (max(tiles, stream) * inputs * outputs + _TRANSFORM_COST * tiles * padded)
    return min(costs, key=costs.__getitem__)


def cut_into_tasks(step: Step, kernels: Kernels, threads: int) -> None:
    wanted = threads * _TASKS_PER_THREAD
    if step.kind not in (Kind.GEMM, Kind.WINOGRAD):
        step.block = max(step.batch * step.y.h // wanted, _TASK_FLOATS // (step.y.w * step.y.c), 1)
        return
    if step.kind == Kind.WINOGRAD:
        rows, depth = _winograd_tiles(step, step.tile), (step.tile + 2) ** 2 * (step.x.c + 2 * kernels.lanes)
        fewest = 24  # enough arithmetic on each weight to hide its trip from memory
    else:
        rows, depth = step.batch * step.y.h * step.y.w, step.size**2 * step.x.c // step.groups + 2 * kernels.lanes
        fewest = 48
    size = min(max(min(_CACHED_FLOATS // depth, rows // wanted), fewest), 192) // kernels.rows * kernels.rows
    blocks = max(rows // size, 1)
    if blocks > threads:
        blocks = _parts(blocks, threads) * threads
    step.block = _parts(rows, blocks)
    if blocks >= wanted:
        step.block = _parts(step.block, kernels.rows) * kernels.rows
    panels = _parts(step.y.c // step.groups, 2 * kernels.lanes)
    step.span = max(panels // _parts(wanted, blocks * step.groups), 1)


def cut_gradient_into_tasks(step: Step, floats: int, kernels: Kernels, threads: int) -> None:
    """Each share of the pixels sums into its own copy of the `floats` weights, so large ones are cut by panels."""
    panels, pixels = _parts(step.y.c, 2 * kernels.lanes), step.batch * step.y.h * step.y.w
    if step.method == Kind.DEPTHWISE:
        step.shares, step.span = min(threads * _TASKS_PER_THREAD, step.batch * step.y.h), panels
        return
    rows = _winograd_tiles(step, step.tile) if step.method == Kind.WINOGRAD else pixels
    wanted = threads * (4 if floats < _CACHED_FLOATS else 1)
    step.shares = max(min(wanted, rows // _SUMMED_ROWS, _SHARED_FLOATS * threads // floats), 1)
    step.span = _parts(panels, _parts(threads, step.shares))
    own = _parts(rows, step.shares)
    most = _SUMMED_ROWS if floats > _CACHED_FLOATS * 8 or step.method != Kind.WINOGRAD else _SUMMED_ROWS // 4
    step.block = _parts(own, _parts(own, most))


def scatter_block(window_floats: int, kernels: Kernels) -> int:
    return min(max(_CACHED_FLOATS // window_floats, 48), 192) // kernels.rows * kernels.rows


def shares_of_pixels(pixels: int, threads: int) -> int:
    """A share's sums are in float32, so it is kept short."""
    return max(min(threads * _TASKS_PER_THREAD, pixels // 64), pixels // 8192, 1)


def pictures_at_a_time(conv: Step, weights: int, threads: int) -> int:
    """As many as the last-level cache holds, but enough to pay for streaming the weights."""
    fitting = max(_GROUP_FLOATS * threads, 2 * weights) // (conv.y.h * conv.y.w * max(conv.y.c, conv.x.c))
    groups = _parts(conv.batch, max(fitting, threads))
    return min(_parts(_parts(conv.batch, groups), threads) * threads, conv.batch)
