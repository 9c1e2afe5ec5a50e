"""Each reader of users' files as a function of bytes, with good samples: for the property tests and the fuzzer."""

import json
import struct
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from darknet.common.errors import DarknetError, DarknetWarning
from darknet.common.shape import Shape
from darknet.detector import Detector
from darknet.formats.cfg import cfg_from_text, read_cfg
from darknet.formats.class_names import one_name_per_class
from darknet.formats.data_folder import open_data
from darknet.formats.engine_file import pack_engine, read_engine
from darknet.formats.labels import LabelReader, label_files
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of
from darknet.formats.picture_list import read_picture_list, require_present
from darknet.graph.engine_file import load_engine
from darknet.graph.serialization import STORABLE
from darknet.graph.stages import Nms
from darknet.infer.classifier import Classifier
from darknet.nn.layers.registry import REGISTRY
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_CASES = Path(__file__).resolve().parents[1] / "tests/conformance/forward"
_ENGINES = sorted((_CASES.parents[1] / "formats").glob("*.dkengine"))
_MOST_VALUES = 100_000  # in a graph that is run; a larger one is sound, but slow
_SMALL = "[net] width=2 height=2 channels=1 [conv] batch_normalize=1 [connected] output=2 dontloadscales=1 "
EDGES = [
    "0",
    "-1",
    "1",
    "2",
    "3",
    "7",
    "0.5",
    "1e-9",
    "1e9",
    "2147483647",
    "-2147483647",
    "1e99",
    "nan",
    "",
    "1,2",
    "0,0",
]


def _cfg(path: Path) -> None:
    sections = read_cfg(path)
    if [one.options for one in cfg_from_text(str(sections), "")] != [one.options for one in sections]:
        raise AssertionError("the cfg reads differently once written back")
    with torch.device("meta"):
        parse_network_cfg(sections).weights_size()


def _data(path: Path) -> None:
    data = open_data(path)
    for ask in (data.sources, data.file, lambda key: data.count(key, 1), lambda key: data.folder(key, "")):
        for key in ("train", "valid", "top"):
            with suppress(DarknetError):
                ask(key)
    with suppress(DarknetError):
        data.validation_key()
    one_name_per_class([], data.class_count() or 1)


def _list(path: Path) -> None:
    pictures = read_picture_list(path)
    for picture in pictures:
        label_files(picture.path)
    require_present(pictures)


def _labels(path: Path) -> None:
    for classes in (None, 3):
        boxes = LabelReader(classes).read(path).to_rows()
        if not (np.isfinite(boxes).all() and (boxes >= 0).all() and (boxes[:, 2:4] > 0).all()):
            raise AssertionError(f"kept a bad box: {boxes}")


@cache
def _small_network(dialect: str) -> Network:
    return parse_network_cfg(cfg_from_text(_SMALL.replace(" ", "\n"), "small.cfg"), dialect)


def _weights(path: Path) -> None:
    for dialect, partial in (("alexeyab", True), ("pjreddie", False)):
        with suppress(DarknetError):
            _small_network(dialect).load_weights(path, partial=partial)


def _engine(path: Path) -> None:
    """A file that is accepted is also run, since it drives C code."""
    model = load_engine(path).model
    if sum(node.type.size for node in model.nodes if isinstance(node.type, Shape)) > _MOST_VALUES:
        return
    picture = np.arange(7 * 9 * 3, dtype=np.uint8).reshape(7, 9, 3)
    if isinstance(model.outputs[0].op, Nms):
        Detector(path).detect(picture, 0.05)
    else:
        Classifier(path).predict(picture)


def _graph(path: Path) -> None:
    """An engine file's document, with a sample's arrays and the right checksum, as someone would craft a file."""
    try:
        document = json.loads(path.read_bytes())
        _, arrays = read_engine(_ENGINES[document["sample"]])
    except (ValueError, TypeError, LookupError, RecursionError):
        raise DarknetError("not a document") from None
    (crafted := path.with_suffix(".dkengine")).write_bytes(pack_engine(document, arrays))
    _engine(crafted)


def _documents() -> list[bytes]:
    return [json.dumps({"sample": index, **read_engine(path)[0]}).encode() for index, path in enumerate(_ENGINES)]


class Reader(NamedTuple):
    suffix: str
    read: Callable[[Path], None]
    samples: Callable[[], list[bytes]]


READERS = {
    "cfg": Reader(".cfg", _cfg, lambda: [path.read_bytes() for path in sorted(_CASES.glob("*/net.cfg"))]),
    "data": Reader(
        ".data",
        _data,
        lambda: [
            b'classes = 1\ntrain = "."\nvalid = ~/a\\b # c\nnames = input.data\ntop=5\n',
            b"classes = 1\ntrain = .\n",
        ],
    ),
    "yaml": Reader(".yaml", _data, lambda: [b"path: .\ntrain: [., .]\nval: ../.\nnc: 2\nnames:\n  0: a\n  1: b\n"]),
    "list": Reader(
        ".txt", _list, lambda: [b'input.txt\n"./INPUT.txt"\r\nC:\\images\\a.jpg\n/images/a\n', b"input.txt\n"]
    ),
    "labels": Reader(".txt", _labels, lambda: [b"0 0.5 0.5 0.2 0.1\n1 0,5 0,5 1 1\n2, .1, .1, .4, .1, .2, .9 # a\n"]),
    "weights": Reader(".weights", _weights, lambda: [struct.pack("<3iQ15f", 0, 2, 5, 64, *[1.0] * 15)]),
    "engine": Reader(".dkengine", _engine, lambda: [path.read_bytes() for path in _ENGINES]),
    "graph": Reader(".json", _graph, _documents),
}


def words() -> list[str]:
    """Every section's header, every key with its =, every operation's name, and values at the edges."""
    classes = [NetOptions, *(entry.layer.Options for entry in REGISTRY.values())]
    keys = {f"{key}=" for options in classes for key in keys_of(options)}
    return [*(f"[{name}]" for name in sorted(REGISTRY)), *sorted(keys), *STORABLE, *filter(None, EDGES)]


def read_any(kind: str, data: bytes) -> bool:
    """Whether the bytes were accepted. They are written into the working folder."""
    reader = READERS[kind]
    (path := Path(f"input{reader.suffix}")).write_bytes(data)
    with warnings.catch_warnings(), suppress(DarknetError):
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", DarknetWarning)
        reader.read(path)
        return True
    return False
