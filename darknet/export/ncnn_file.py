"""Writes a network for ncnn, through ONNX and ncnn's own converter, once ncnn has been seen to compute the same."""

import bisect
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from darknet.backends.onnx.session import open_session
from darknet.common.errors import DarknetError, PathLike, import_extra
from darknet.export import checks, ncnn_runner
from darknet.export.onnx_file import export_onnx
from darknet.export.source import inference_copy, require_no_called_layers
from darknet.formats.output_file import write_text, writing
from darknet.formats.replacing import OutputKind, check_output, starts_with
from darknet.graph.stages import Nms
from darknet.graph.values import Floats
from darknet.infer.model_names import Names
from darknet.nn.lowering import lower_network, require_pictures, result_of
from darknet.nn.network import Network

VERSION = 1  # of the JSON file
_OWN_KEY = "darknet_torch_for_ncnn"
_FACTS = ("names", "preprocessing", "task", "strides", "anchors", "heads", "thresholds")  # of ONNX's metadata
_DESCRIPTION = OutputKind("description", is_repeatable=starts_with(rf'\{{\s*"{_OWN_KEY}"'))


def check_ncnn_outputs(param: Path, overwrite: bool) -> None:
    """Only `overwrite` replaces files that are no earlier export of ours, which its JSON file shows."""
    check_output(description := param.with_suffix(".json"), _DESCRIPTION, overwrite=overwrite)
    for path in (param, param.with_suffix(".bin")):
        check_output(path, OutputKind("export"), overwrite=overwrite or description.exists())


def _in_ncnn(model: Any, x: Floats, folder: Path, half: bool) -> list[Floats] | None:
    """Converts an ONNX model into that folder, and runs the result. None if either fails."""
    for path in folder.glob("model.*"):
        path.unlink()
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "input.npy", x[0])
    convert = [import_extra("pnnx", "ncnn").EXEC_PATH, "model.onnx", f"inputshape=[{','.join(map(str, x.shape))}]"]
    run = [sys.executable, ncnn_runner.__file__, "model.ncnn.param", "model.ncnn.bin", "input.npy", "model.npz"]
    for command in ([*convert, f"fp16={int(half)}"], run):
        if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode:
            return None
    with np.load(folder / "model.npz") as results:
        return list(results.values())


def _findings(model: Any, x: Floats, folder: Path, half: bool, has_rows: bool = False) -> Iterator[checks.Difference]:
    """How far ncnn is from ONNX Runtime, with this model."""
    expected = open_session(model.SerializeToString(), "cpu").run(None, {"input": x})
    actual = _in_ncnn(model, x, folder, half)
    if actual is None or [own.size for own in actual] != [own.size for own in expected]:
        yield checks.Difference("network", np.inf)
        return
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        finding = checks.network_finding(ours := ours.reshape(theirs.shape), theirs, half, int8=False)
        yield finding
        if has_rows and index == 0:
            yield from (own._replace(limit=finding.limit) for own in checks.decoding_findings(ours, theirs))


def _first_nodes(model: Any, count: int) -> Any:
    """The model cut off after so many nodes. Its outputs are the values that none of those reads."""
    onnx = import_extra("onnx", "onnx")
    part, nodes = onnx.ModelProto.FromString(model.SerializeToString()), model.graph.node[:count]
    read = {name for node in nodes for name in node.input}
    del part.graph.node[count:], part.graph.output[:]
    ends = (name for node in nodes for name in node.output if name not in read)
    part.graph.output.extend(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ends)
    return part


def _layer_at_fault(model: Any, x: Floats, folder: Path) -> int | None:
    """The first cfg layer with which ncnn goes wrong in float32, found by halving."""
    layers = [re.match(r"layer(\d+)/", node.name) for node in model.graph.node]
    ends = {int(layer[1]): count for count, layer in enumerate(layers, 1) if layer}
    cuts = sorted(ends.items(), key=lambda pair: pair[1])

    def fails(cut: tuple[int, int]) -> bool:
        return not all(own.difference <= own.limit for own in _findings(_first_nodes(model, cut[1]), x, folder, False))

    place = bisect.bisect_left(cuts, True, key=fails)
    return cuts[place][0] if place < len(cuts) else None


def _description(model: Any, net: Network) -> str:
    entries, result = {entry.key: entry.value for entry in model.metadata_props}, result_of(net)
    facts = {key: json.loads(entries[key]) for key in _FACTS if key in entries}
    outputs = {f"out{index}": own.name for index, own in enumerate(model.graph.output)}
    if isinstance(result, Nms):
        facts["nms"] = {
            key: getattr(result, key) for key in ("overlap", "beta", "thresh", "best_class", "clip", "top_k")
        }
    return json.dumps({_OWN_KEY: VERSION, "input": "in0", "outputs": outputs, **facts}, indent=1) + "\n"


def export_ncnn(
    net: Network,
    path: PathLike,
    *,
    names: Names = None,
    letter_box: bool | None = None,
    half: bool = False,
    raw: bool = False,
) -> dict[str, float]:
    """Writes `path`, which ends in .param, and beside it the .bin and a .json. Returns how far ncnn is from the source.

    With `half` the weights take half the room. With `raw` the outputs are the heads' maps, and not their rows.
    """
    import_extra("ncnn", "ncnn")
    require_pictures(net)
    net, param = inference_copy(net), Path(path)
    require_no_called_layers(net, lower_network(net, net.input_shape), "an ncnn file")
    x = np.random.default_rng(0).random((1, *net.input_shape), np.float32)
    with tempfile.TemporaryDirectory() as name:
        export_onnx(net, (folder := Path(name)) / "source.onnx", names=names, letter_box=letter_box, raw=raw)
        model = import_extra("onnx", "onnx").load(folder / "source.onnx")
        try:
            findings = _findings(model, x, folder, half, has_rows=bool(net.head_layers) and not raw)
            differences = checks.largest_differences(findings, net, checks.advice_for(half, int8=False))
        except DarknetError:
            if (layer := _layer_at_fault(model, x, folder)) is None:
                raise
            raise net.layers[layer].cfg_error("cannot be held in an ncnn file; export it as ONNX") from None
        write_text(param.with_suffix(".json"), _description(model, net))
        for suffix in (".bin", ".param"):
            with writing(param.with_suffix(suffix)) as file:
                file.write((folder / f"model.ncnn{suffix}").read_bytes())
    return differences
