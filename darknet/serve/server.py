"""Runs the detection server until a signal comes, and ends it in good order."""

import logging
import sys
import warnings
from contextlib import closing

import numpy as np

from darknet.backends.protocol import WARM_UP_CALLS, Thresholds
from darknet.common.errors import warn
from darknet.common.signals import stop_requests
from darknet.detector import Detector
from darknet.infer.prefetch import SharedNetwork
from darknet.serve.app import DetectionService
from darknet.serve.listener import is_open_to_network, listen, serving, url_of
from darknet.serve.uploads import Limits

_GRACE_SECONDS = 60


def run_server(
    detector: Detector,
    thresholds: Thresholds,
    classes: list[int] | None,
    limits: Limits,
    address: tuple[str, int],
    host_names: list[str],
    api_key: str,
) -> None:
    # What is wrong with a request is told to its client, and would only flood the terminal.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    with closing(SharedNetwork(detector.pipeline)) as network, listen(*address) as listening:
        blank = np.zeros((8, 8, detector.pipeline.resize.picture_channels), np.uint8)
        for _ in range(WARM_UP_CALLS):  # so that the first requests are as quick as the rest
            network.submit(lambda: detector.pipeline.detect([blank], thresholds)).result()
        if is_open_to_network(listening) and not api_key:
            warn(f"anyone who can reach {address[0]} can use this server; set -api_key")
        app = DetectionService(detector, network, thresholds, classes, limits, api_key).app()
        with stop_requests(twice=True) as stop, serving(app, listening, host_names, _GRACE_SECONDS):
            print(f"Serving on {url_of(listening)}; Ctrl-C stops", file=sys.stderr, flush=True)
            while not stop.wait(0.2):  # on Windows, Ctrl-C cannot break a wait that has no end
                pass
