from contextlib import ExitStack, closing

import pytest
from video_support import write_spot_finder

import darknet
from darknet.backends.protocol import Thresholds
from darknet.infer.prefetch import SharedNetwork


@pytest.fixture
def detector():
    write_spot_finder()
    return darknet.Detector("spots.cfg", "spots.weights", ["<b>green</b>", "r\udce9d"])


@pytest.fixture
def serve(detector):
    """Starts the application in this process, and returns its port."""
    from darknet.serve.app import DetectionService
    from darknet.serve.listener import listen, serving
    from darknet.serve.uploads import Limits

    with ExitStack() as stack:

        def serve(api_key="", waiting=32, names=(), by_class=()):
            network = stack.enter_context(closing(SharedNetwork(detector.pipeline)))
            limits = Limits(body_bytes=100_000, pixels=1_000_000, waiting=waiting)
            app = DetectionService(
                detector, network, Thresholds(0.25, 0.45, by_class=by_class), None, limits, api_key
            ).app()
            listening = stack.enter_context(listen("127.0.0.1", 0))
            stack.enter_context(serving(app, listening, names, 5))
            return listening.getsockname()[1]

        yield serve
