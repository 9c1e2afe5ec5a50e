"""What is done to the bytes of one of our ONNX files: its checksum, and cutting off its own NMS."""

import zlib

from darknet.common.errors import DarknetError, PathLike, import_extra
from darknet.formats.onnx_metadata import lacks_metadata

CHECKSUM_KEY = "checksum"

# In protocol buffers, an entry of metadata_props with that key and a value of 8 bytes.
_ENTRY_START = b"\x72\x14\x0a\x08checksum\x12\x08"
_ENTRY_BYTES = len(_ENTRY_START) + 8


def _checksum_entry(data: bytes | memoryview) -> bytes:
    return _ENTRY_START + b"%08x" % zlib.crc32(data)


def with_checksum(data: bytes) -> bytes:
    """The model with one more entry of metadata at its end, which holds the CRC-32 of all that comes before."""
    return data + _checksum_entry(data)


def changed_since_export(path: PathLike) -> DarknetError:
    fix = f"copy or export it again. If you have edited it on purpose, remove its metadata entry `{CHECKSUM_KEY}`"
    return DarknetError(f"this ONNX file is damaged or changed: its checksum is wrong; {fix}", path)


def verify_checksum(data: bytes, path: PathLike) -> bool:
    """Raises DarknetError for a wrong checksum, and returns False if the file does not end in one."""
    entry = data[-_ENTRY_BYTES:]
    if entry.startswith(_ENTRY_START) and entry != _checksum_entry(memoryview(data)[:-_ENTRY_BYTES]):
        raise changed_since_export(path)
    return entry.startswith(_ENTRY_START)


def without_nms(data: bytes, classes: int, states: int, path: PathLike) -> bytes:
    """The model up to its decoded rows, which become its first output in place of the final boxes.

    Its own NMS has a fixed threshold, and room for only so many boxes. Ours takes over, as for any other model.
    """
    onnx = import_extra("onnx", "onnx")
    model = onnx.load_from_string(data)
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    # The NMS starts by looking for boxes that have overflowed, in a slice of the rows.
    start = next((node for node in graph.node if node.op_type == "Abs" and node.name.startswith("select/")), None)
    if start is None or start.input[0] not in makers:
        raise lacks_metadata(path)
    rows = onnx.helper.make_tensor_value_info(
        makers[start.input[0]].input[0], onnx.TensorProto.FLOAT, ["batch", "rows", 5 + classes]
    )
    outputs = [rows, *graph.output[len(graph.output) - states :]]

    needed, kept = {output.name for output in outputs}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    constants = [constant for constant in graph.initializer if constant.name in needed]
    model.graph.CopyFrom(onnx.helper.make_graph(kept[::-1], graph.name, graph.input, outputs, constants))
    return model.SerializeToString()
