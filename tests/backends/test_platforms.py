"""GPUs and builds of torch that are not here, as stand-ins."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from support import DETECTOR
from training_support import TRAIN

import darknet
from darknet.backends.torch.devices import choose_device
from darknet.cli.load_model import device_of
from darknet.cli.training import device_setting
from darknet.formats.catalogue import CatalogueEntry, catalogue, fetch
from darknet.nn.half_precision import half_type
from darknet.runtime import library
from darknet.train import parallel
from darknet.train.devices import SeveralDevicesError, choose_devices, own_device
from darknet.train.memory import free_bytes, ran_out, total_bytes

GPU = torch.device("cuda")
WITHOUT_DISTRIBUTED = """
import sys, torch
torch.distributed.is_available = lambda: False
del torch.distributed.GradBucket, torch.distributed.is_initialized
from darknet.cli import main
line = "detector train obj.data m.cfg".split()
sys.exit(main(line) != 0 or main([*line, "-device", "cpu,cpu"]) != 1)
"""


@pytest.fixture
def gpus(monkeypatch):
    """Three GPUs. `faults` has the error of each that does not work, and `touched` those that got a context."""
    state, ones = SimpleNamespace(faults={}, touched=[]), torch.ones

    def allocate(*arguments, device=None, **more):
        if getattr(device, "type", None) == "cuda":
            state.touched.append(device.index)
            if device.index in state.faults:
                raise RuntimeError(f"CUDA error: {state.faults[device.index]}\nMore advice")
        return ones(*arguments, **more)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch, "ones", allocate)
    return state


def flags(**given):
    return SimpleNamespace(**{"nogpu": False, "i": None, "device": None, "gpus": None} | given)


def test_a_gpu_that_torch_sees_but_cannot_use(gpus):
    gpus.faults = dict.fromkeys(range(3), "no kernel image is available for execution on the device")
    with pytest.warns(darknet.DarknetWarning, match="no kernel image .* older card .* The CPU is used"):
        assert choose_device(None).type == "cpu"
    with pytest.raises(darknet.DarknetError, match="cannot use GPU 0"):
        choose_device(0)


def test_a_full_gpu_0_does_not_stand_for_the_others(gpus):
    gpus.faults = {0: "out of memory"}
    assert device_of(flags(i=1)) == own_device(device_setting(flags(gpus="1"))) == torch.device("cuda", 1)
    with pytest.warns(darknet.DarknetWarning, match="^GPU 0 has no free memory; end what fills it. GPU 1 is used"):
        assert choose_device(None).index == 1


def test_a_process_touches_only_its_own_gpu(gpus, monkeypatch):
    with pytest.raises(SeveralDevicesError):  # in the launcher
        own_device(device_setting(flags(gpus="0,1,2")))
    for name, value in {"RANK": "2", "LOCAL_RANK": "2", "WORLD_SIZE": "3"}.items():
        monkeypatch.setenv(name, value)
    assert [own_device(wanted).index for wanted in (None, "0,1,2")] == gpus.touched == [2, 2]


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("choice", ["-device cpu", "-nogpu", "-set device=cpu"])
@pytest.mark.sweep(every=2)
def test_training_on_the_cpu_touches_no_gpu(cli, gpus, choice):
    cli(f"{TRAIN} -batch auto -map {choice}")
    assert gpus.touched == []


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("NCCL error, ncclSystemError\nError while creating /dev/shm/nccl-x", "creating /dev/shm/nccl-x.*--shm-size"),
        ("NCCL error, ncclInvalidUsage\nDuplicate GPU detected", "Duplicate GPU.*NCCL_DEBUG"),
        ("NCCL error, ncclRemoteError", "^another process of this run has ended"),
        ("[gloo/transport/tcp/pair.cc] Connection closed by peer", "^another process of this run has ended"),
    ],
)
def test_nccls_own_failures_keep_their_text(monkeypatch, message, expected):
    monkeypatch.setattr(parallel.os, "environ", {"RANK": "0", "WORLD_SIZE": "2"})
    for name in ("init_process_group", "new_group", "get_rank", "get_world_size", "destroy_process_group"):
        monkeypatch.setattr(torch.distributed, name, MagicMock())
    with pytest.raises(darknet.DarknetError, match=expected), parallel.joined():
        raise torch.distributed.DistBackendError(message)


def test_cuda_in_a_fork_is_explained(build, gpus, monkeypatch):
    detector = darknet.Detector(build(DETECTOR))
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    detector.model.backend.device = GPU
    for use in (lambda: choose_device(0), lambda: detector.detect(np.zeros((8, 8, 3), np.uint8))):
        with pytest.raises(darknet.DarknetError, match=r"does not survive a fork.*spawn"):
            use()


def test_a_jobs_memory_limit_is_found_in_its_own_cgroup(monkeypatch, tmp_path):
    monkeypatch.setattr("darknet.common.cgroups.ROOT", tmp_path)
    monkeypatch.setattr("darknet.common.cgroups.OWN_GROUPS", tmp_path / "own")
    Path("own").write_text("0::/slurm/job/step\n")
    Path("slurm/job/step").mkdir(parents=True)
    for name, text in {"step/memory.max": "max", "memory.max": "5000", "memory.stat": "anon 1000"}.items():
        Path("slurm/job", name).write_text(text)
    assert (free_bytes(torch.device("cpu")), total_bytes(torch.device("cpu"))) == (4000, 5000)


def test_a_download_without_a_published_checksum_is_held_to_its_first(monkeypatch, tmp_path):
    assert [name for name, entry in catalogue().items() if not entry.checksums] == ["yolov4-csp", "darknet19"]
    monkeypatch.setenv("DARKNET_MIRROR", tmp_path.as_uri())
    Path("x.weights").write_bytes(b"0123456789")
    path = fetch(entry := CatalogueEntry("x.weights", [], 10, [], ""))
    path.write_bytes(b"0123456780")
    with pytest.raises(darknet.DarknetError, match="checksum is not the one that it had at first"):
        fetch(entry)
    path.unlink()
    assert fetch(entry).read_bytes() == b"0123456789"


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
