"""`darknet_cli serve` under 8 clients, against `detect_many` on the same folder; then its memory under bad requests.

python -m benchmarks.server CFG WEIGHTS FOLDER [REQUESTS]
"""

import http.client
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import psutil

import darknet
from benchmarks.figures import report

_CLIENTS, _ROUNDS, _SAMPLES = 8, 5, 10
_FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
_own = threading.local()


def as_form(picture: bytes) -> bytes:
    return b'--edge\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n%s\r\n--edge--\r\n' % picture


def post(port: int, body: bytes) -> int:
    if not hasattr(_own, "connection"):
        _own.connection = http.client.HTTPConnection("127.0.0.1", port)
    _own.connection.request("POST", "/v1/vision/detection", body, _FORM)
    with _own.connection.getresponse() as response:
        response.read()
        return response.status


def send_all(port: int, bodies: list[bytes]) -> Counter[int]:
    with ThreadPoolExecutor(_CLIENTS) as clients:
        return Counter(clients.map(lambda body: post(port, body), bodies))


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def report_rate(port: int, detector: darknet.Detector, paths: list[Path], bodies: list[bytes]) -> None:
    assert send_all(port, bodies) == {200: len(bodies)}
    rounds = [
        (seconds_of(lambda: list(detector.detect_many(paths))), seconds_of(lambda: send_all(port, bodies)))
        for _ in range(_ROUNDS)
    ]
    many, served = (len(paths) / statistics.median(times) for times in zip(*rounds, strict=True))
    share = statistics.median(alone / through for alone, through in rounds)
    cells = {"Pictures a second": f"{served:.1f}", "Compared with": f"`detect_many`, {many:.1f}"}
    report("throughput", f"`serve`, {_CLIENTS} clients", cells | {"Ratio": f"{share:.2f}"})


def report_memory(port: int, server: psutil.Process, good: list[bytes], count: int) -> None:
    vast = cv2.imencode(".png", np.zeros((8000, 8000), np.uint8))[1].tobytes()
    bad = [
        as_form(b"not a picture"),
        as_form(good[0][80:900]),
        b"not a form",
        as_form(vast),
        as_form(bytes(21 * 10**6)),
    ]
    bodies = [bad[n // 5 % len(bad)] if n % 5 == 4 else good[n % len(good)] for n in range(count)]
    statuses, megabytes, step = Counter[int](), [], count // _SAMPLES
    for start in range(0, count, step):
        statuses += send_all(port, bodies[start : start + step])
        megabytes.append(round(server.memory_info().rss / 1e6))
    answers = ", ".join(f"{status}: {number:,}" for status, number in sorted(statuses.items()))
    cells = {"Statuses": answers, f"MB after each {step} requests": ", ".join(map(str, megabytes))}
    report("server-memory", f"{count:,}", cells)


def main() -> None:
    cfg, weights, folder, *count = sys.argv[1:]
    paths = sorted(Path(folder).glob("*.jpg"))
    bodies = [as_form(path.read_bytes()) for path in paths]
    command = [sys.executable, "-m", "darknet", "serve", cfg, weights, "-port", "0", "-nogpu"]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("Serving on"))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            port = int(address.rpartition(":")[2].partition(";")[0])
            report_rate(port, darknet.Detector(cfg, weights, device="cpu"), paths, bodies)
            if count:
                report_memory(port, server, bodies, int(count[0]))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
