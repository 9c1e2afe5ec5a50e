"""`detector demo` and `Detector.stream`."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from training_support import COMMAND
from video_support import read_video, times_of_tone, write_video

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
    assert "no display" in result.err or sys.platform != "linux"  # elsewhere, the tests cannot hide the display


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
@pytest.mark.parametrize("number", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.sweep(every=3)
def test_a_signal_leaves_a_playable_file(camera, number):
    number = getattr(signal, number)
    camera.length = 10**6
    as_usual = partial(signal.signal, number, signal.SIG_DFL)
    command = [*COMMAND, *DEMO.split(), camera.url, "-out_filename", "o.mp4", "-json_file_output", "o.json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=as_usual
    ) as process:
        for _ in range(40):
            process.stdout.readline()
        os.kill(process.pid, number)
        err = process.communicate()[1]
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert len(frames_of("o.mp4")) == len(json.loads(Path("o.json").read_text())) > 5


def test_a_file_on_the_web_that_states_no_length_is_not_played_for_ever(camera, cli):
    camera.most, camera.length = 10**6, 256  # each connection then starts with the same grey
    assert 0 < cli(f"{DEMO} {camera.url}").out.count("AVG_FPS") <= 256


def marked(count, width=64, height=48):
    """Dark frames with a red top left corner."""
    pixels = np.full((height, width, 3), 30, np.uint8)
    pixels[:16, :16] = 20, 40, 220
    return [pixels] * count


@pytest.mark.parametrize("out", ["o.mp4", "o.mkv", "o.mov", "o.webm"])
@pytest.mark.parametrize(
    ("source", "codec", "times"),
    [
        ("slow.mp4", "libx264", [n / 240 for n in range(30)]),
        ("sparse.mp4", "libx264", [0, 0.04, 0.08, 5, 5.04, 60]),
        ("browser.webm", "libvpx", [0, 0.031, 0.07, 0.099, 0.135, 0.9]),
    ],
)
def test_each_frame_keeps_its_time(cli, source, codec, times, out):
    write_video(source, marked(len(times)), times, codec, **({"live": "1"} if codec == "libvpx" else {}))
    assert "warning" not in cli(f"{DEMO} {source} -out_filename {out}").err
    codec, _, written = read_video(out)
    assert (codec, written) == ("vp8" if out == "o.webm" else "h264", pytest.approx(times, abs=1e-3))


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phones_clip_comes_out_upright_in_its_own_colours(cli, turns):
    write_video("phone.mp4", marked(2), [0, 0.04], rotation=90 * turns)
    cli(f"{DEMO} phone.mp4 -out_filename o.mp4 -dontdraw_fps")
    upright = np.rot90(marked(1)[0], turns).astype(int)
    detector = darknet.Detector("net.cfg", "net.weights")
    read = next(detector.stream("phone.mp4"))[0].astype(int)
    assert np.abs(read - upright).mean() < 3  # FFmpeg rounds down on the way to YUV and back
    assert np.abs(read - frames_of("phone.mp4")[0]).mean() < 1  # as OpenCV reads it
    assert np.abs(read - read_video("o.mp4")[1][0]).mean() < 3


@pytest.mark.parametrize("out", ["o.mp4", "o.webm", "o.avi", "o.mkv"])
def test_the_sound_stays_in_step(cli, out):
    write_video("clip.mp4", marked(51), np.arange(51) / 25, tone_from=1)
    cli(f"{DEMO} clip.mp4 -out_filename {out}")
    loud = times_of_tone(out)
    assert (loud[0], loud[-1]) == pytest.approx((1, 2), abs=0.08)


def test_awkward_names_and_sizes(cli):
    for index, pixels in enumerate(marked(3, 33, 21)):
        cv2.imwrite(f"f{index}.png", pixels)
    cli(f"{DEMO} f%d.png -out_filename 12:30/100%.mp4")
    Path("12:30/100%.mp4").rename("2024-01-05T12:30:00.mp4")
    assert cli(f"{DEMO} 2024-01-05T12:30:00.mp4").out.count("AVG_FPS") == 3
    assert read_video("2024-01-05T12:30:00.mp4")[1][0].shape == (22, 34, 3)


def test_a_file_that_is_cut_off_is_read_with_a_warning(cli):
    write_clip(40)
    Path("clip.avi").write_bytes(Path("clip.avi").read_bytes()[:15_000])
    assert "it may be cut off" in cli(f"{DEMO} clip.avi").err


def test_a_lost_stream_keeps_both_its_own_results_and_the_earlier_ones(camera, cli):
    earlier = {"o.mp4": "a video", "o.json": "[]", "o.jsonl": ""}
    for name, text in earlier.items():
        Path(name).write_text(text)
    cli(f"{DEMO} {camera.url} -retry_sec 0 -out_filename o.mp4 -json_file_output o.json -jsonl o.jsonl", fails=True)
    assert (Path("o.earlier.mp4").read_text(), Path("o.earlier.json").read_text()) == ("a video", "[]")
    records = json.loads(Path("o.json").read_text())
    assert len(frames_of("o.mp4")) == len(records) == len(Path("o.jsonl").read_text().splitlines())


def test_a_stream_that_falls_silent_times_out(monkeypatch, cli):
    monkeypatch.setattr("darknet.media.video_input._TIMEOUT_SECONDS", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "cannot open" in cli(f"{DEMO} rtsp://127.0.0.1:{server.getsockname()[1]}/a", fails=True).err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
@pytest.mark.parametrize("out", ["o.avi", "o.mp4", "o.mkv"])
def test_a_full_disk_is_an_error_and_replaces_nothing(out):
    import resource

    write_video("noise.mp4", np.random.default_rng(0).integers(256, size=(30, 96, 96, 3), dtype=np.uint8), range(30))
    cli_line = [*COMMAND, "detector", "demo", "m.dkengine", "noise.mp4", "-out_filename", out]
    darknet.export_engine(darknet.Detector("net.cfg", "net.weights").model.network(), "m.dkengine")
    Path(out).write_text("earlier")
    before, limit = sorted(Path().iterdir()), partial(resource.setrlimit, resource.RLIMIT_FSIZE, (20_000, 20_000))
    result = subprocess.run(cli_line, capture_output=True, text=True, preexec_fn=limit)
    assert (result.returncode, "cannot write this video" in result.stderr) == (1, True)
    assert (Path(out).read_text(), sorted(Path().iterdir())) == ("earlier", before)


def test_sound_that_changes_its_format_is_kept(cli):
    for part, hertz in enumerate((44100, 16000)):
        write_video(
            f"{part}.ts", np.zeros((20, 64, 96, 3), np.uint8), 2 * part + np.arange(20) / 10, tone_from=0, hertz=hertz
        )
    Path("both.ts").write_bytes(Path("0.ts").read_bytes() + Path("1.ts").read_bytes())
    cli("detector demo net.cfg net.weights both.ts -dont_show -out_filename o.mp4")
    assert max(times_of_tone("o.mp4")) == pytest.approx(3.9, abs=0.4)
