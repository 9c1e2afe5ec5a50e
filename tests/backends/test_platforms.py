"""GPUs and builds of torch that are not here, as stand-ins."""

import subprocess
import sys

import pytest
import torch

import darknet
from darknet.backends.torch import devices
from darknet.backends.torch.devices import choose_device
from darknet.formats.catalogue import catalogue
from darknet.nn.half_precision import half_type
from darknet.runtime import library
from darknet.train import parallel
from darknet.train.devices import choose_devices
from darknet.train.memory import ran_out

GPU = torch.device("cuda")
WITHOUT_DISTRIBUTED = """
import sys, torch
torch.distributed.is_available = lambda: False
del torch.distributed.GradBucket, torch.distributed.is_initialized
from darknet.cli import main
line = "detector train obj.data m.cfg".split()
sys.exit(main(line) != 0 or main([*line, "-device", "cpu,cpu"]) != 1)
"""


def test_a_gpu_that_torch_sees_but_cannot_use(monkeypatch, request):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")

    (forget := devices.why_unusable.cache_clear)()
    request.addfinalizer(forget)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(darknet.DarknetWarning, match="no kernel image .* The CPU is used"):
        assert devices.choose_device(None).type == "cpu"
    with pytest.raises(darknet.DarknetError, match="cannot use GPU 0"):
        devices.choose_device(0)


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        *((card, None) for card in ("NVIDIA GeForce GTX 1660 Ti", "Quadro T1000", "NVIDIA T600 Laptop GPU")),
        *((card, torch.float16) for card in ("Tesla T4", "NVIDIA GeForce RTX 2060")),
    ],
)
def test_fp16_is_left_off_where_it_gives_nan(monkeypatch, recwarn, card, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
    assert (half_type("1", GPU), half_type("fp16", GPU), bool(recwarn.list)) == (expected, expected, expected is None)


def test_cudnn_9_running_out_of_memory_is_recognised():
    assert ran_out(RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"))


@pytest.mark.usefixtures("project")
def test_a_torch_without_distributed_trains_on_one_device():
    result = subprocess.run([sys.executable, "-c", WITHOUT_DISTRIBUTED], capture_output=True, text=True)
    assert (result.returncode, "has no torch.distributed" in result.stderr) == (0, True), result.stderr


@pytest.mark.parametrize(("version", "is_destroyed"), [("2.6.0", False), ("2.10.0", True)])
def test_the_process_group_on_windows_and_on_an_old_torch(monkeypatch, version, is_destroyed):
    calls = []
    monkeypatch.setattr(parallel.os, "environ", {"RANK": "0", "WORLD_SIZE": "2"})
    monkeypatch.setattr(parallel, "sys", type("Sys", (), {"platform": "win32"}))
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    for name in ("init_process_group", "new_group", "get_rank", "get_world_size", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, lambda *_, name=name, **__: calls.append(name))
    with parallel.joined():
        assert parallel.os.environ["USE_LIBUV"] == "0"
    assert ("destroy_process_group" in calls) == is_destroyed


def test_pjreddies_files_are_fetched_from_the_address_that_works():
    hosts = [[url.split("/")[2] for url in entry.urls if "pjreddie.com" in url] for entry in catalogue().values()]
    assert {own[0] for own in hosts if own} == {"data.pjreddie.com"}


def test_the_device_mps_is_marked_as_untried_and_refused_where_it_cannot_work(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(darknet.DarknetError, match="no Apple GPU"):
        choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.warns(darknet.DarknetWarning, match="untried"):
        assert choose_devices("MPS") == [torch.device("mps")]
    with pytest.warns(darknet.DarknetWarning), pytest.raises(darknet.DarknetError, match="no CPU beside"):
        choose_devices("mps,cpu")
    with pytest.raises(darknet.DarknetError, match="int8 runs on the CPU"):
        darknet.Detector("yolo-demo", "m.weights", device="mps", int8="d")


def test_a_failed_build_of_the_kernels_is_reported(monkeypatch, tmp_path):
    (log := tmp_path / "failure.log").write_text("cc: error")
    monkeypatch.setattr(library, "_FAILURE_LOG", log)
    with pytest.warns(darknet.DarknetWarning, match=r"failure.log: the fast CPU kernels failed to build"):
        library.built_variants.__wrapped__()
