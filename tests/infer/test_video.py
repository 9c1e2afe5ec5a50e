"""`detector demo` and `Detector.stream`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from training_support import COMMAND

import darknet

cv2 = pytest.importorskip("cv2")
DEMO = "detector demo net.cfg net.weights"


@pytest.fixture(autouse=True)
def _finds_brightness(build, monkeypatch):
    """One box in the middle of a bright frame, of the classes lamp and sun."""
    net = build(
        "[net] width=8 height=8 channels=3 [avgpool] [conv] filters=7 activation=linear [yolo] classes=2 anchors=4,4"
    )
    weights = torch.zeros(7, 3, 1, 1)
    weights[4] = 20
    net.layers[1].load_state_dict({"weights": weights, "affine.biases": torch.tensor([0, 0, 0, 0, -30, 9, 1])})
    net.save_weights("net.weights")
    Path("net.names").write_text("lamp\nsun\n")
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)


def write_clip(count, bright=(4,), path="clip.avi"):
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 12.5, (160, 120))
    for index in range(count):
        writer.write(np.full((120, 160, 3), 200 if index in bright else 30, np.uint8))
    writer.release()


def frames_of(path):
    capture, frames = cv2.VideoCapture(path), []
    while (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


@pytest.mark.fault(18)
def test_every_frame_comes_out_with_its_own_boxes(cli):
    write_clip(10)
    result = cli(
        f"{DEMO} clip.avi -out_filename o.mp4 -jsonl o.jsonl -json_file_output o.json -prefix f/x -classes SUN"
    )
    records = [json.loads(line) for line in Path("o.jsonl").read_text().splitlines()]
    assert [[one["name"] for one in record["objects"]] for record in records] == [[]] * 4 + [["sun"]] + [[]] * 5
    assert (records, records[4]["frame_id"]) == (json.loads(Path("o.json").read_text()), 5)
    for frames in (frames_of("o.mp4"), [cv2.imread(f"f/x_{n:08}.jpg") for n in range(1, 11)]):
        assert [frame[40:].std() > 3 for frame in frames] == [index == 4 for index in range(10)]
        assert frames[0][:15, :50].max() > 150  # the frame rate
    assert cv2.VideoCapture("o.mp4").get(cv2.CAP_PROP_FPS) == 12.5
    assert (result.out.count("AVG_FPS:"), result.out.count("\nsun: 73% \n")) == (10, 1)
    assert ("no display" in result.err) == (sys.platform == "linux")


def test_stream_in_python_and_leaving_it_early():
    write_clip(40)
    detector, threads = darknet.Detector("net.cfg", "net.weights"), threading.active_count()
    assert [(frame.mean() > 100, len(found)) for frame, found in detector.stream("clip.avi")][3:6] == [
        (0, 0),
        (1, 2),
        (0, 0),
    ]
    next(detector.stream(Path("clip.avi")))
    assert threading.active_count() == threads


def test_mistakes_are_refused_and_the_input_is_kept(cli):
    write_clip(3)
    Path("junk.mp4").write_text("not a video")
    faults = {
        "none.mp4": "not found",
        "junk.mp4": "is not a video",
        "clip.avi -out_filename clip.avi": "made from",
        "clip.avi -jsonl net.names": "would replace",
        "clip.avi -out_filename o.txt": "must end in",
        "f_%08d.jpg -prefix f": "would replace the frames",
        "clip.avi -classes lamb": "did you mean lamp",
    }
    for flags, message in faults.items():
        assert message in cli(f"{DEMO} {flags}", fails=True).err
    assert len(frames_of("clip.avi")) == 3


@pytest.fixture
def camera():
    """A stream on loopback, whose frames count up in grey levels. It breaks twice, and then stays away."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.sent >= server.most:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for _ in range(server.length):
                data = cv2.imencode(".jpg", np.full((120, 160, 3), server.sent * 3 % 256, np.uint8))[1].tobytes()
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(data), data)
                )
                server.sent += 1
                time.sleep(0.005)
            return None

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent, server.most, server.length, server.handle_error = 0, 80, 40, lambda *_: None
        server.url = f"http://me:secret@127.0.0.1:{server.server_port}/live.mjpg"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_live_source_drops_stale_frames_and_is_retried(camera):
    seen = []

    def watch():
        for frame, _ in darknet.Detector("net.cfg", "net.weights").stream(camera.url, retry=1):
            seen.append(round(frame.mean() / 3))
            time.sleep(0.05)

    with (
        pytest.warns(darknet.DarknetWarning, match="trying again"),
        pytest.raises(darknet.DarknetError, match="did not come back") as caught,
    ):
        watch()
    assert (seen == sorted(seen), seen[-1] > 70, len(seen) < 60, "secret" in str(caught.value)) == (
        True,
        True,
        True,
        False,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_playable_file(camera, number):
    camera.length = 10**6
    command = [*COMMAND, *DEMO.split(), camera.url, "-out_filename", "o.mp4", "-json_file_output", "o.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for _ in range(40):
            process.stdout.readline()
        os.kill(process.pid, number)
        err = process.communicate()[1]
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert len(frames_of("o.mp4")) == len(json.loads(Path("o.json").read_text())) > 5


def test_a_file_on_the_web_that_states_no_length_is_not_played_for_ever(camera, cli):
    camera.most, camera.length = 10**6, 256  # each connection then starts with the same grey
    assert 0 < cli(f"{DEMO} {camera.url}").out.count("AVG_FPS") <= 256
