"""`darknet_cli serve`: from its flags to a running server, and its orderly end."""

import logging
import sys
import warnings
from contextlib import closing

import numpy as np

from darknet.backends.protocol import WARM_UP_CALLS
from darknet.cli.arguments import Args
from darknet.cli.detection_output import wanted_classes
from darknet.cli.files import Files
from darknet.cli.load_model import open_detector, thresholds_of
from darknet.cli.ports import host_names
from darknet.common.errors import warn
from darknet.common.signals import stop_requests
from darknet.formats.data_sets import open_data
from darknet.infer.shared_network import SharedNetwork
from darknet.serve.app import DetectionService
from darknet.serve.listener import is_open_to_network, listen, serving, url_of
from darknet.serve.uploads import Limits

_GRACE_SECONDS = 60


def run_server(args: Args, files: Files, api_key: str) -> None:
    detector = open_detector(args, files, open_data(files["data"]) if files.get("data") else None)
    classes = wanted_classes(args.classes, detector.names)
    thresholds = thresholds_of(args, detector)
    limits = Limits(round(args.max_mb * 1e6), round(args.max_megapixels * 1e6), args.max_waiting)
    # What is wrong with a request is told to its client, and would only flood the terminal.
    warnings.filterwarnings("ignore", module="PIL")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    with closing(SharedNetwork(detector.pipeline)) as network, listen(args.host, args.port) as listening:
        blank = np.zeros((8, 8, detector.pipeline.resize.picture_channels), np.uint8)
        for _ in range(WARM_UP_CALLS):  # so that the first requests are as quick as the rest
            network.submit(lambda: detector.pipeline.detect([blank], thresholds)).result()
        if is_open_to_network(listening) and not api_key:
            warn(f"anyone who can reach {args.host} can use this server; set -api_key")
        app = DetectionService(detector, network, thresholds, classes, limits, api_key).app()
        with stop_requests(twice=True) as stop, serving(app, listening, host_names(args), _GRACE_SECONDS):
            print(f"Serving on {url_of(listening)}; Ctrl-C stops", file=sys.stderr, flush=True)
            while not stop.wait(0.2):  # on Windows, Ctrl-C cannot break a wait that has no end
                pass
