"""Write one YOLO cfg, with seeded weights, in the format of every engine in the race."""

import re
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NCNN_ACTIVATIONS = {"linear": "", "leaky": " 9=2 -23310=1,0.1", "logistic": " 9=4", "mish": " 9=5"}


@dataclass
class Op:
    kind: str
    inputs: list[str]
    output: str
    ints: dict[str, int] = field(default_factory=dict)
    activation: str = "linear"
    arrays: tuple[np.ndarray, ...] = ()


def sections(text: str) -> list[dict[str, str]]:
    found: list[dict[str, str]] = []
    for line in text.splitlines():
        line = line.split("#")[0].strip()
        if line.startswith("["):
            found.append({"type": line[1:-1]})
        elif line:
            key, value = line.split("=", 1)
            found[-1].setdefault(key.strip(), value.strip())
    return found


def build(text: str) -> tuple[list[Op], list[str], bytes]:
    """Return the operations, the names of the heads' inputs, and the .weights file."""
    rng = np.random.default_rng(0)
    ops: list[Op] = []
    heads: list[str] = []
    done: list[tuple[str, int]] = []
    stored = [struct.pack("<iiiq", 0, 2, 5, 0)]
    name, channels = "in", 3
    for index, s in enumerate(sections(text)[1:]):
        out = f"b{index}"
        if s["type"] == "convolutional":
            n, size, groups = int(s["filters"]), int(s["size"]), int(s.get("groups", 1))
            shape = (n, channels // groups, size, size)
            kernel = rng.normal(0, (1.2 / np.prod(shape[1:])) ** 0.5, shape).astype("f")
            bias = rng.normal(0, 0.1, n).astype("f")
            identity_norm = [1, 0, 1 - 1e-5] if int(s.get("batch_normalize", 0)) else []
            stored += [bias.tobytes(), np.repeat(identity_norm, n).astype("f").tobytes(), kernel.tobytes()]
            pad = size // 2 if int(s.get("pad", 0)) else int(s.get("padding", 0))
            ints = {"size": size, "stride": int(s.get("stride", 1)), "pad": pad, "groups": groups}
            if s["activation"] == "swish":  # which ncnn has only as a layer of its own
                ops += [Op("conv", [name], f"{out}_in", ints, arrays=(kernel, bias)), Op("swish", [f"{out}_in"], out)]
            else:
                ops.append(Op("conv", [name], out, ints, s["activation"], (kernel, bias)))
            channels = n
        elif s["type"] == "route":
            sources = [done[int(i)] for i in s["layers"].split(",")]
            channels = sum(c for _, c in sources) // int(s.get("groups", 1))
            if "groups" in s:
                start = channels * int(s["group_id"])
                ops.append(Op("slice", [sources[0][0]], out, {"start": start, "end": start + channels}))
            elif len(sources) > 1:
                ops.append(Op("concat", [source for source, _ in sources], out))
            else:
                out = sources[0][0]
        elif s["type"] == "shortcut":
            ops.append(Op("add", [name, done[int(s["from"])][0]], out))
        elif s["type"] == "maxpool":
            ops.append(Op("pool", [name], out, {"size": int(s["size"]), "stride": int(s["stride"])}))
        elif s["type"] == "upsample":
            ops.append(Op("upsample", [name], out))
        elif s["type"] in ("yolo", "dropout"):
            out = name
            heads += [name] if s["type"] == "yolo" else []
        else:
            raise ValueError(f"the race does not cover [{s['type']}]")
        name = out
        done.append((name, channels))
    return ops, heads, b"".join(stored)


def pool_pads(op: Op) -> tuple[int, int]:
    if op.ints["size"] == op.ints["stride"]:  # sides are even here, so the padding is never read
        return 0, 0
    return (op.ints["size"] - 1) // 2, op.ints["size"] // 2


def write_onnx(ops: list[Op], heads: list[str], side: int, path: Path) -> None:
    nodes, constants = [], []

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def node(kind: str, inputs: list[str], output: str, **attributes: object) -> None:
        nodes.append(helper.make_node(kind, inputs, [output], **attributes))

    for op in ops:
        i = op.ints
        if op.kind == "conv":
            raw = op.output if op.activation == "linear" else op.output + "_raw"
            inputs = op.inputs + [constant(a) for a in op.arrays]
            node(
                "Conv",
                inputs,
                raw,
                kernel_shape=[i["size"]] * 2,
                strides=[i["stride"]] * 2,
                pads=[i["pad"]] * 4,
                group=i["groups"],
            )
            if op.activation == "leaky":
                node("LeakyRelu", [raw], op.output, alpha=0.1)
            elif op.activation != "linear":
                node({"mish": "Mish", "logistic": "Sigmoid"}[op.activation], [raw], op.output)
        elif op.kind == "swish":
            node("Sigmoid", op.inputs, op.output + "_gate")
            node("Mul", [*op.inputs, op.output + "_gate"], op.output)
        elif op.kind == "slice":
            node("Slice", op.inputs + [constant(np.array([v])) for v in (i["start"], i["end"], 1)], op.output)
        elif op.kind == "concat":
            node("Concat", op.inputs, op.output, axis=1)
        elif op.kind == "add":
            node("Add", op.inputs, op.output)
        elif op.kind == "pool":
            before, after = pool_pads(op)
            node(
                "MaxPool",
                op.inputs,
                op.output,
                kernel_shape=[i["size"]] * 2,
                strides=[i["stride"]] * 2,
                pads=[before, before, after, after],
            )
        else:
            node(
                "Resize",
                [*op.inputs, "", constant(np.array([1, 1, 2, 2], "f"))],
                op.output,
                mode="nearest",
                coordinate_transformation_mode="asymmetric",
                nearest_mode="floor",
            )
    image = helper.make_tensor_value_info("in", TensorProto.FLOAT, [1, 3, side, side])
    outputs = [helper.make_tensor_value_info(head, TensorProto.FLOAT, None) for head in heads]
    graph = helper.make_graph(nodes, "net", [image], outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def ncnn_layer(op: Op) -> tuple[str, str]:
    i = op.ints
    if op.kind == "conv":
        kernel = op.arrays[0]
        options = f"0={len(kernel)} 1={i['size']} 3={i['stride']} 4={i['pad']} 5=1 6={kernel.size}"
        options += NCNN_ACTIVATIONS[op.activation]
        return ("ConvolutionDepthWise", f"{options} 7={i['groups']}") if i["groups"] > 1 else ("Convolution", options)
    if op.kind == "swish":
        return "Swish", ""
    if op.kind == "slice":
        return "Crop", f"-23309=1,{i['start']} -23310=1,{i['end']} -23311=1,0"
    if op.kind == "pool":
        before, after = pool_pads(op)
        return "Pooling", f"0=0 1={i['size']} 2={i['stride']} 3={before} 13={before} 14={after} 15={after} 5=1"
    return {"concat": ("Concat", ""), "add": ("BinaryOp", "0=0"), "upsample": ("Interp", "0=1 1=2.0 2=2.0")}[op.kind]


def write_ncnn(ops: list[Op], stem: Path) -> None:
    readers: dict[str, int] = {}
    for op in ops:
        for name in op.inputs:
            readers[name] = readers.get(name, 0) + 1
    # An ncnn blob has one reader, so a shared one goes through a Split.
    copies = {name: [f"{name}_{k}" for k in range(n)] for name, n in readers.items() if n > 1}
    blobs = 1 + len(ops) + sum(map(len, copies.values()))
    lines = ["Input input 0 1 in"]
    for op in ops:
        kind, options = ncnn_layer(op)
        inputs = [copies[name].pop() if name in copies else name for name in op.inputs]
        lines.append(f"{kind} l{op.output} {len(inputs)} 1 {' '.join(inputs)} {op.output} {options}")
        if split := copies.get(op.output):
            lines.append(f"Split s{op.output} 1 {len(split)} {op.output} {' '.join(split)}")
    stem.with_suffix(".param").write_text(f"7767517\n{len(lines)} {blobs}\n" + "\n".join(lines) + "\n")
    stem.with_suffix(".bin").write_bytes(
        b"".join(bytes(4) + op.arrays[0].tobytes() + op.arrays[1].tobytes() for op in ops if op.arrays)
    )


def write_all(cfg: Path, side: int, stem: Path) -> None:
    text = re.sub(r"(?m)^(width|height)\s*=.*", rf"\1={side}", cfg.read_text())
    text = re.sub(r"(?m)^(batch|subdivisions)\s*=.*", r"\1=1", text)
    text = re.sub(r"(?m)^bn_eps\s*=.*", "", text)
    ops, heads, weights = build(text)
    stem.with_suffix(".cfg").write_text(text)
    stem.with_suffix(".weights").write_bytes(weights)
    stem.with_suffix(".heads").write_text(" ".join(heads))
    np.save(stem.with_suffix(".npy"), np.random.default_rng(1).random((2, 1, 3, side, side), "f"))
    write_onnx(ops, heads, side, stem.with_suffix(".onnx"))
    write_ncnn(ops, stem)
