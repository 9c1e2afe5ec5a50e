"""Opens an ONNX model on the provider that was asked for, and on no other."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

from darknet.common.errors import DarknetError, PathLike, import_extra
from darknet.formats.stock import cache_folder
from darknet.runtime.threads import thread_count

PROVIDERS = {"tensorrt": "TensorrtExecutionProvider", "cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}
Profile = Mapping[str, tuple[int, ...]]  # an input's dimensions at min, opt and max
_ERRORS, _FATAL_ONLY = 3, 4  # ONNX Runtime's log levels


def load_runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    return runtime


def has_cuda_provider() -> bool:
    return PROVIDERS["cuda"] in load_runtime().get_available_providers()


def _tensorrt_options(model: bytes, half: bool, int8: bool, profile: Profile | None) -> dict[str, object]:
    """TensorRT's options. Its cache folder depends on the model's bytes, or new weights would get a stale engine."""
    digest = hashlib.sha256(model + repr((half, int8, profile)).encode()).hexdigest()
    folder = cache_folder() / "tensorrt" / digest[:20]
    folder.mkdir(parents=True, exist_ok=True)
    options: dict[str, object] = {
        "trt_fp16_enable": half,
        "trt_int8_enable": int8,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
        "trt_timing_cache_enable": True,
    }
    for bound, dims in (profile or {}).items():
        options[f"trt_profile_{bound}_shapes"] = f"input:{'x'.join(map(str, dims))}"
    return options


def open_session(
    model: bytes,
    backend: str,
    path: PathLike | None = None,
    gpu: int = 0,
    half: bool = False,
    int8: bool = False,
    profile: Profile | None = None,
    optimise: bool = True,
) -> Any:
    runtime = load_runtime()
    if backend not in PROVIDERS:
        raise DarknetError(f"unknown backend {backend}; use one of {', '.join(PROVIDERS)}")
    if PROVIDERS[backend] not in (present := runtime.get_available_providers()):
        fix = "install onnxruntime-gpu in place of onnxruntime, or use the backend cpu"
        raise DarknetError(f"the backend {backend} is not there: ONNX Runtime has only {', '.join(present)}; {fix}")
    # Each later provider takes the nodes that the one before it has no kernel for.
    providers: list[tuple[str, dict[str, object]]] = []
    if backend == "tensorrt":
        providers.append((PROVIDERS["tensorrt"], {"device_id": gpu} | _tensorrt_options(model, half, int8, profile)))
    if backend != "cpu":
        providers.append((PROVIDERS["cuda"], {"device_id": gpu, "use_tf32": 0}))
    providers.append((PROVIDERS["cpu"], {}))
    if backend != "cpu" and hasattr(runtime, "preload_dlls"):
        runtime.preload_dlls()  # finds the CUDA libraries that came with torch, without importing it
    options = runtime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    options.log_severity_level = _FATAL_ONLY if backend == "cpu" else _ERRORS
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # our own threads work between runs
    if not optimise:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = runtime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:  # its errors have no common base
        raise DarknetError(f"ONNX Runtime cannot load this model: {str(error).strip()[:300]}", path) from None
    if session.get_providers()[0] != PROVIDERS[backend]:
        raise DarknetError(f"the backend {backend} did not start; check its libraries, or use the backend cpu", path)
    session.disable_fallback()
    return session
