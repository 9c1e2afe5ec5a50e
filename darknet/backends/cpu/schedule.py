"""Chooses each convolution's method, and cuts steps into tasks that suit the caches and the threads."""

from darknet.backends.cpu.native import Kernels, Kind, Step

_CACHED_FLOATS = 48_000  # a block's input should stay in the second-level cache, beside the weights that pass through
_TASK_FLOATS = 2048  # less work than this does not pay for a task
_TASKS_PER_THREAD = 8
# What one weight's trip from memory costs, and one value's Winograd transform, both in multiply-adds.
_STREAM_COST = 9
_TRANSFORM_COST = 14


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _winograd_tiles(step: Step, tile: int) -> int:
    return step.batch * _parts(step.y.h, tile) * _parts(step.y.w, tile)


def groups_to_merge(groups: int, inputs: int, outputs: int, kernels: Kernels) -> int:
    """Groups with fewer filters than a vector has lanes run faster as one, whose kernel is mostly zeros."""
    if groups == inputs == outputs:
        return 1
    return max(
        n for n in range(1, kernels.lanes + 1) if n == 1 or (not groups % n and n * outputs <= groups * kernels.lanes)
    )


def choose_method(step: Step, kernels: Kernels) -> None:
    inputs, outputs = step.x.c, step.y.c
    step.kind = Kind.DEPTHWISE if 1 < step.groups == inputs == outputs else Kind.GEMM
    if (step.size, step.stride_y, step.stride_x, step.dilation, step.groups) != (3, 1, 1, 1, 1):
        return
    padded = _parts(inputs, kernels.lanes) * kernels.lanes + _parts(outputs, kernels.lanes) * kernels.lanes
    costs = {0: 9 * max(step.batch * step.y.h * step.y.w, _STREAM_COST) * inputs * outputs}
    for tile in (2, 4):
        tiles = _winograd_tiles(step, tile)
        costs[tile] = (tile + 2) ** 2 * (max(tiles, _STREAM_COST) * inputs * outputs + _TRANSFORM_COST * tiles * padded)
    step.tile = min(costs, key=costs.__getitem__)
    step.kind = Kind.WINOGRAD if step.tile else Kind.GEMM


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
