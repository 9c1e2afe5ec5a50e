"""-json_port and -mjpeg_port, and several sources in one demo."""

import json
import re
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from serve_support import free_port, next_port, request_stream, running, wait_until
from training_support import TRAIN
from video_support import read_video, with_spots, write_spot_finder, write_video

import darknet
from darknet.common.terminal import shown_name
from darknet.media.pictures import write_picture
from darknet.media.sources import as_pixels

DEMO = "detector demo spots.cfg spots.weights -dont_show"


@pytest.fixture(autouse=True)
def _clips():
    write_spot_finder()
    write_video("a.mp4", [with_spots([(3 + n, 3)]) for n in range(18)], np.arange(18) / 10)
    write_video("b.mp4", [with_spots(red=[(20 - n, 12)]) for n in range(15)], np.arange(15) / 10)


def next_picture(file):
    assert (file.readline(), file.readline()) == (b"--mjpegstream\r\n", b"Content-Type: image/jpeg\r\n")
    length = int(file.readline().removeprefix(b"Content-Length: "))
    assert file.readline() == b"\r\n"
    return as_pixels(file.read(length))


def records_in(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/stdin")
def test_the_streams_have_darknets_bytes():
    """The video comes through a pipe, so that it starts only once the clients are there."""
    write_video("long.mkv", [with_spots([(3, 3)])] * 50, np.arange(50) / 10)
    flags = f"-json_port {free_port()} -mjpeg_port {free_port()} -jsonl o.jsonl -ext_output -dontdraw_bbox"
    darknet.export_engine(darknet.Detector("spots.cfg", "spots.weights").model.network(), "m.dkengine")
    with running(f"detector demo m.dkengine /dev/stdin -dont_show {flags}") as process:
        (records, json_header), (pictures, mjpeg_header) = (request_stream(next_port(process), "/any") for _ in "ab")
        process.stdin.buffer.write(Path("long.mkv").read_bytes())
        process.stdin.close()
        with records, pictures:
            body, picture = records.read(), next_picture(pictures)
        assert (process.wait(), "Traceback" in process.stderr.read()) == (0, False)
    assert body.decode() == "[\n" + ", \n".join(Path("o.jsonl").read_text().splitlines()) + "\n]"
    assert [record["frame_id"] for record in json.loads(body)] == list(range(1, 51))
    assert np.abs(picture.astype(int) - with_spots([(3, 3)])).mean() < 2
    assert "content-type: application/json" in json_header
    assert "content-type: multipart/x-mixed-replace; boundary=mjpegstream" in mjpeg_header


@pytest.mark.parametrize("kind", ["JsonStream", "MjpegStream"])
def test_a_client_that_stops_reading_is_dropped_and_one_that_vanishes_is_forgotten(monkeypatch, kind):
    from darknet.serve import listener, streams

    monkeypatch.setattr(listener, "_STALL_SECONDS", 0.2)
    stream, noise = getattr(streams, kind)(), np.random.default_rng(0).integers(256, size=(500, 500, 3), dtype=np.uint8)
    item = noise if kind == "MjpegStream" else json.dumps("x" * 200_000)
    with listener.listen("127.0.0.1", 0) as listening, stream.served_on(listening):
        port = listening.getsockname()[1]
        with request_stream(port)[0]:
            assert stream.is_watched()
            wait_until(lambda: stream.publish(item) or not stream.is_watched())
        request_stream(port)[0].close()
        wait_until(lambda: not stream.is_watched())


def test_each_source_has_its_own_path_in_the_streams():
    from darknet.serve.listener import listen
    from darknet.serve.streams import JsonStream

    stream = JsonStream()
    with listen("127.0.0.1", 0) as listening, stream.served_on(listening):
        files = [request_stream(listening.getsockname()[1], path)[0] for path in ("/", "/2")]
        for source in (1, 2):
            stream.publish(str(source), source)
    assert [json.load(file) for file in files] == [[1, 2], [2]]


def test_old_scripts_run_without_the_extra_and_a_taken_port_is_named(cli, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on port {port}" in cli(f"{DEMO} a.mp4 -json_port {port}", fails=True).err
    assert "port" not in cli(f"{DEMO} a.mp4 -json_port -1 -mjpeg_port 0").err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = cli(f"{DEMO} a.mp4 -json_port {port}")
    assert ("[serve]" in result.err, result.out.count("AVG_FPS")) == (True, 18)
    assert "[serve]" in cli("serve spots.cfg spots.weights", fails=True).err


@pytest.mark.usefixtures("project")
def test_training_shows_its_chart_and_goes_on_if_the_port_is_taken(cli):
    with running(f"{TRAIN} -max_batches 1000000 -mjpeg_port {free_port()}") as process:
        port = next_port(process)
        with request_stream(port)[0] as file:
            chart = next_picture(file)
        assert "-mjpeg_port has no effect" in cli(f"{TRAIN} -name other -max_batches 1 -mjpeg_port {port}").err
    assert (chart.shape[0], np.median(chart)) == (400, 255)


def test_several_sources_give_what_each_gives_alone(cli):
    flags = "-line 48,0,48,64 -dontdraw_fps -save_crops"
    result = cli(f"{DEMO} a.mp4 b.mp4 {flags} -jsonl o.jsonl -out_filename o.mp4 -prefix f/x")
    assert result.out.splitlines()[-2:] == [
        "Source 1: line 1: right 1 (1 green); left 0",
        "Source 2: line 1: right 0; left 1 (1 red)",
    ]
    assert (result.err.count("Loading weights"), "Source 2 is b.mp4, into o-2.mp4, o-2.jsonl" in result.err) == (1, 1)
    assert sorted(path.name for path in Path().glob("predictions/crops/*/*")) == ["a-1_track1.jpg", "b-2_track1.jpg"]
    for number, name in enumerate(("a.mp4", "b.mp4"), 1):
        cli(f"{DEMO} {name} {flags} -jsonl alone.jsonl")
        alone = [record | {"source": number} for record in records_in("alone.jsonl")]
        assert records_in(f"o-{number}.jsonl") == alone
        assert len(read_video(f"o-{number}.mp4")[1]) == len(list(Path("f").glob(f"x-{number}_*"))) == len(alone)


def test_a_silent_or_broken_source_holds_up_no_other(cli):
    Path("junk.mp4").write_text("not a video")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"rtsp://me:secret@127.0.0.1:{silent.getsockname()[1]}/a"
        result = cli(f"{DEMO} {url} junk.mp4 a.mp4 -jsonl o.jsonl -time_limit_sec 1.5", fails=True)
    assert ("error: source 2: junk.mp4" in result.err, "secret" in result.err) == (True, False)
    assert ([path.name for path in Path().glob("o*")], len(records_in("o-3.jsonl"))) == (["o-3.jsonl"], 18)


@contextmanager
def rtsp_camera(port, frame):
    """MediaMTX on loopback alone, with a publisher that repeats the frame."""
    import av

    others = "".join(f"{protocol}: no\n" for protocol in ("rtmp", "hls", "webrtc", "srt"))
    Path("mtx.yml").write_text(f"rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n{others}paths:\n  cam:\n")
    stop = threading.Event()

    def publish():
        while not stop.wait(0.05):
            url, options = f"rtsp://127.0.0.1:{port}/cam", {"rtsp_transport": "tcp"}
            with suppress(av.FFmpegError, OSError), av.open(url, "w", "rtsp", options) as container:
                video = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "5"})
                video.height, video.width = frame.shape[:2]
                while not stop.wait(0.04):
                    container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))

    with subprocess.Popen(["mediamtx", "mtx.yml"], stdout=subprocess.PIPE, text=True) as server:
        publisher = threading.Thread(target=publish)
        publisher.start()
        try:
            assert any("is publishing" in line or "is available" in line for line in server.stdout)
            yield
        finally:
            server.kill()
            stop.set()
            publisher.join()


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx; `make rtsp` installs it")
def test_an_rtsp_camera_that_restarts_is_picked_up_again():
    port, frames = free_port(), None

    def watch_for(name):
        return wait_until(lambda: next(frames)[1].class_name.tolist() == [name])

    with pytest.warns(darknet.DarknetWarning, match="trying again"):  # noqa: PT031
        with rtsp_camera(port, with_spots([(5, 5)])):
            frames = darknet.Detector("spots.cfg", "spots.weights").track(f"rtsp://127.0.0.1:{port}/cam")
            assert watch_for("green")
        with rtsp_camera(port, with_spots(red=[(15, 10)])):
            assert watch_for("red")
            frames.close()


def test_the_streams_refuse_a_foreign_page():
    from darknet.serve.listener import listen
    from darknet.serve.streams import JsonStream, MjpegStream

    for stream in (JsonStream(), MjpegStream()):
        with listen("127.0.0.1", 0) as listening, stream.served_on(listening):
            file, header = request_stream(listening.getsockname()[1], host="site.test")
            file.close()
        assert header.startswith("http/1.1 403")


def test_opendatacam_finds_the_resolution_in_the_output(cli):
    assert "Video stream: 96 x 64 \n" in cli(f"{DEMO} a.mp4").out


@pytest.mark.parametrize("address", ["admin:hunter2@{}/x", "{}/user=admin_password=hunter2", "{}?token=hunter2"])
def test_a_secret_in_a_url_reaches_no_message_and_no_file_name(cli, address):
    url = "http://" + address.format(f"127.0.0.1:{free_port()}")
    result = cli(f"{DEMO} a.mp4 {url} -track -save_crops -jsonl o.jsonl -retry_sec 0", fails=True)
    assert "hunter2" not in f"{result} {list(Path().rglob('*'))} {Path('o-1.jsonl').read_text()}"
    assert shown_name("rtsp://admin:hun/ter2@127.0.0.1/x") == "rtsp://..."


@pytest.mark.skipif(sys.platform == "win32", reason="has no such file names")
def test_a_line_end_in_a_name_forges_no_line(cli):
    write_picture(Path("p/a\nred: 99%.png"), with_spots([(3, 3)]))
    Path("p/b\nerror: forged.png").touch()
    result = cli("detect spots.cfg spots.weights p -save_crops", fails=True)
    assert not re.search("(?m)^(red|error: forged)", result.out + result.err)
    assert not any("\n" in path.name for path in Path("predictions").rglob("*"))


@pytest.mark.parametrize("words", ["bob:hunter2@127.0.0.1:9/a", "-c {}", "-source={}"])
def test_a_slip_in_the_command_shows_no_secret(cli, words):
    assert "hunter2" not in cli(f"{DEMO} {words.format('http://bob:hunter2@127.0.0.1:9/a')}", fails=True).err
