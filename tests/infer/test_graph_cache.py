"""The cache of compiled graphs: a second process needs no torch, and no entry is ever stale."""

import json
import os
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support import DETECTOR, SHARED, assert_near, cases, cfg_text, needs_shared, randomise

import darknet
from darknet.common import devices
from darknet.common.shape import Shape
from darknet.graph.model_graph import split_off_decoders
from darknet.infer.compiling import CompiledNetwork, compiled_network
from darknet.nn.layers.convolutional import Convolutional
from darknet.nn.lowering import lower_network
from darknet.runtime.library import active_kernels
from darknet.runtime.program import Program

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.skipif(not active_kernels(), reason="needs the kernels")]
GRAPHS = Path("cache/graphs")
COMMAND = "import sys, darknet.cli; assert not darknet.cli.main(sys.argv[1:]); print('torch' in sys.modules)"


def in_new_process(line):
    """What it prints, less the times; and whether it loaded torch."""
    done = subprocess.run([sys.executable, "-c", COMMAND, *line.split(), "-nogpu"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *lines, loaded = (done.stderr + done.stdout).splitlines()
    return [line for line in lines if "second" not in line.lower()], loaded == "True"


def scores(**options):
    return darknet.Detector("m.cfg", "m.weights", device="cpu", **options).detect("d/a.png", 0.01).confidence.tolist()


@pytest.fixture
def compilations(monkeypatch):
    from darknet.infer import load_network

    calls, lower = [], load_network.lower_network
    monkeypatch.setattr(load_network, "lower_network", lambda *given: calls.append(1) or lower(*given))
    return calls


@pytest.mark.parametrize("line", ["test obj.data m.cfg m.weights d/a.png", "map obj.data m.cfg m.weights -int8"])
def test_the_second_process_says_the_same_without_torch(line):
    Path("m.cfg").write_text(cfg_text(DETECTOR.replace("filters=4", "filters=4 colour=red")))
    first, second = (in_new_process(f"detector {line} -thresh 0.01") for _ in range(2))
    assert any("colour" in line for line in first[0])
    assert (first, second[1]) == ((second[0], True), False)


def test_a_change_of_content_is_seen_though_size_and_time_stay(build, compilations):
    before, status = scores(), Path("m.weights").stat()
    assert (scores(), len(compilations)) == (before, 1)
    randomise(build(DETECTOR), seed=1).save_weights("m.weights")
    os.utime("m.weights", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (other_weights := scores()) != before
    Path("m.cfg").write_text(cfg_text(DETECTOR.replace("leaky", "swish")))
    assert scores() not in (before, other_weights)


def test_a_class_tree_counts(build):
    cfg = "[net] width=8 height=8 channels=3 [connected] output=3 [softmax] tree=t.tree"
    Path("t.tree").write_text("a -1\nb -1\nc -1\n")
    randomise(build(cfg)).save_weights("net.weights")
    assert darknet.Classifier("net.cfg", "net.weights").predict("d/a.png").sum() == pytest.approx(1)
    Path("t.tree").write_text("a -1\nb 0\nc 0\n")
    assert darknet.Classifier("net.cfg", "net.weights").predict("d/a.png").sum() == pytest.approx(2)


def test_int8_is_calibrated_again_only_for_other_pictures_or_resizing(monkeypatch):
    from darknet.infer import compiling

    calls, calibrated = [], compiling.calibrated
    monkeypatch.setattr(compiling, "calibrated", lambda *given: calls.append(1) or calibrated(*given))
    assert (scores(int8="d"), len(calls)) == (scores(int8="d"), 1)
    Path("d/b.png").write_bytes(Path("d/a.png").read_bytes())
    scores(int8="d"), scores(int8="d", letter_box=True)
    darknet.Detector("m.cfg", "m.weights").export("m.dkengine")
    darknet.Detector("m.dkengine", int8="d"), darknet.Detector("m.dkengine", int8="d")
    assert len(calls) == 4


def test_a_users_layer_is_never_served_from_it(registry):
    before = scores()

    @darknet.register_layer("convolutional", replace=True)
    class Negated(Convolutional):
        def lower(self, g, x):
            return g.activate(super().lower(g, x), "tanh")

    assert scores() != before


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-9], lambda data: data[:-1] + b"\x55"])
def test_a_damaged_entry_is_replaced_in_silence(damage, compilations):
    before, (entry,) = scores(), GRAPHS.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (scores(), scores(), len(compilations)) == (before, before, 2)


@pytest.mark.skipif(sys.platform == "win32", reason="its permissions are no modes")
def test_it_is_private_and_a_folder_that_others_can_write_is_not_used(compilations):
    scores()
    assert [path.stat().st_mode & 0o777 for path in (GRAPHS, *GRAPHS.iterdir())] == [0o700, 0o600]
    GRAPHS.chmod(0o777)
    assert darknet.Detector("m.cfg", "m.weights").model.engine


def test_a_folder_that_cannot_be_made_and_the_variable_that_turns_it_off(monkeypatch):
    monkeypatch.setenv("DARKNET_GRAPH_CACHE_MB", "0")
    expected = scores()
    assert not GRAPHS.exists()
    monkeypatch.setenv("DARKNET_GRAPH_CACHE_MB", "off")
    with pytest.raises(darknet.DarknetError, match="0 turns the cache off"):
        scores()
    monkeypatch.delenv("DARKNET_GRAPH_CACHE_MB")
    monkeypatch.setenv("DARKNET_CACHE", "m.cfg")
    assert scores() == expected


def test_the_entries_that_were_used_longest_ago_make_room(build, monkeypatch, compilations):
    monkeypatch.setenv("DARKNET_GRAPH_CACHE_MB", "1")
    for seed in range(3):
        randomise(build(DETECTOR.replace("filters=4", "filters=2500")), seed).save_weights(f"{seed}.weights")
    for seed in (0, 1, 0, 2, 0):
        darknet.Detector("net.cfg", f"{seed}.weights", device="cpu")
        for entry in GRAPHS.iterdir():  # as if a second passed
            os.utime(entry, (0, entry.stat().st_mtime - 1))
    assert (len(compilations), len(list(GRAPHS.iterdir()))) == (3, 2)


def test_many_may_fill_it_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert len({tuple(own) for own in pool.map(lambda _: scores(), range(8))}) == 1
    assert len(list(GRAPHS.iterdir())) == 1


def test_a_model_outlives_its_files_but_exports_no_others(build):
    expected, detector = scores(), darknet.Detector("m.cfg", "m.weights", device="cpu")
    copy = pickle.loads(pickle.dumps(detector))
    assert darknet.Detector(copy.export("m.dkengine")).detect("d/a.png", 0.01).confidence.tolist() == expected
    randomise(build(DETECTOR), seed=1).save_weights("m.weights")
    assert pickle.loads(pickle.dumps(detector)).detect("d/a.png", 0.01).confidence.tolist() == expected
    with pytest.raises(darknet.DarknetError, match="files have changed"):
        detector.export("other.dkengine")


@needs_shared
def test_a_checkpoint_keeps_its_names(compilations):
    first, second = (darknet.Detector(SHARED / "models/yolov5n.pt", device="cpu") for _ in range(2))
    assert first.detect(SHARED / "images/dog.jpg").to_dicts() == second.detect(SHARED / "images/dog.jpg").to_dicts()
    assert len(compilations) == 1


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize("folder", cases("forward"))
@pytest.mark.sweep(every=4)
def test_a_stored_graph_is_the_networks_at_any_size(folder):
    def outputs(graph):
        x = np.random.default_rng(0).random((1, *graph.input.shape.dims), np.float32)
        return Program(split_off_decoders(graph)[0], 1, 1, active_kernels(), {})(x)

    files = folder / "net.cfg", folder / "net.weights", json.loads((folder / "case.json").read_text())["dialect"]
    if not isinstance(first := compiled_network(*files), CompiledNetwork):
        assert not list(GRAPHS.iterdir())
        return
    net, stored = first.network(), compiled_network(*files)
    channels, height, width = net.input_shape.dims
    for shape in (net.input_shape, Shape(channels, 2 * height, width), Shape(channels, height + 1, width + 3)):
        try:
            expected = lower_network(net, shape)
        except darknet.DarknetError:
            with pytest.raises(darknet.DarknetError, match=r"net\.cfg"):
                stored.graph_for(shape)
        else:
            for actual, own in zip(outputs(stored.graph_for(shape)), outputs(expected), strict=True):
                assert_near(actual, own, 1e-6)


@pytest.mark.parametrize(
    ("cuda", "hip", "driver", "expected"),
    [
        (None, None, 0, False),
        ("12.8", None, 0, True),
        ("12.8", None, 100, False),
        ("12.8", None, OSError, False),
        ("12.8", None, 3, True),
        (None, "6.4", OSError, True),
    ],
)
def test_a_gpu_is_ruled_out_without_torch(monkeypatch, cuda, hip, driver, expected):
    Path("torch").mkdir()
    Path("torch/__init__.py").write_text("raise SystemExit")
    Path("torch/version.py").write_text(f"cuda: Optional[str] = {cuda!r}\nhip: Optional[str] = {hip!r}\n")
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "torch")
    library = (
        mock.Mock(side_effect=driver)
        if driver is OSError
        else mock.Mock(**{"return_value.cuInit.return_value": driver})
    )
    monkeypatch.setattr(devices.ctypes, "CDLL", library)
    assert devices.may_have_gpu() == expected
