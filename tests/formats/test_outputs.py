"""What an output may replace, and what an interrupt or a kill leaves."""

import json
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DETECTOR, randomise
from training_support import TRAIN
from video_support import read_video, write_video

import darknet
from darknet.formats.output_file import OutputFile, write_text
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import read_picture
from darknet.media.video import VideoSource

pytestmark = pytest.mark.usefixtures("project")
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and permissions")
KILLED_WRITER = """
import os
from darknet.formats.output_file import OutputFile
OutputFile("o.csv").write_text("half")
os.kill(os.getpid(), 9)
"""


def hidden_files():
    return [path for path in Path().rglob(".*") if path.is_file()]


@pytest.mark.parametrize("flag", ["-overwrite", "-force"])
@pytest.mark.parametrize(
    "line",
    [
        "partial m.cfg m.weights other.weights 1",
        "rgbgr m.cfg m.weights other.weights",
        "denormalize m.cfg m.weights other.weights",
        "average m.cfg other.weights m.weights m.weights",
        "fuse m.cfg m.weights -out other",
        "prune m.cfg m.weights -out other",
        "export m.cfg m.weights -format darknet -out other",
        "detector new obj.data m.cfg m.weights -out other",
    ],
)
def test_no_command_replaces_other_weights_unasked(cli, build, line, flag):
    randomise(build(DETECTOR), seed=5).save_weights("other.weights")
    trained = Path("other.weights").read_bytes()
    assert "-overwrite" in cli(line, fails=True).err
    assert Path("other.weights").read_bytes() == trained
    cli(f"{line} {flag}")
    assert Path("other.weights").read_bytes() != trained


def test_a_repeated_partial_needs_no_flag(cli):
    assert [cli("partial m.cfg m.weights m.conv.1 1").status for _ in range(2)] == [0, 0]


def test_a_new_run_sets_aside_weights_that_have_no_other_copy(cli):
    Path("out").mkdir()
    for round_number, name in enumerate(["earlier", "earlier2"]):
        Path("out/m_final.weights").write_bytes(trained := b"weeks of work %d" % round_number)
        cli(TRAIN)
        assert Path(f"out/m_final.{name}.weights").read_bytes() == trained
    cli(f"{TRAIN} -seed 2")  # the last run's folder has a copy of what this one replaces
    assert len(list(Path("out").glob("*earlier*"))) == 2


def test_a_users_picture_is_never_drawn_over(cli):
    Path("album").mkdir()
    Path("album/a.jpg").write_bytes(photo := Path("d/b.png").read_bytes())
    assert "-overwrite" in cli("detect m.cfg m.weights d/a.png -save_dir album", fails=True).err
    assert Path("album/a.jpg").read_bytes() == photo
    assert [cli("detect m.cfg m.weights d/a.png -save_dir drawn").status for _ in range(2)] == [0, 0]


def test_an_interrupt_leaves_the_last_whole_results(cli, monkeypatch):
    line = "detect m.cfg m.weights d -thresh 0.05 -csv o.csv -out o.json"
    cli(line)
    whole, detect, calls = [Path(name).read_bytes() for name in ("o.csv", "o.json")], DetectionPipeline.detect, []

    def interrupted(*arguments, **keywords):
        calls.append(1)
        if len(calls) > 3:
            raise KeyboardInterrupt
        return detect(*arguments, **keywords)

    monkeypatch.setattr(DetectionPipeline, "detect", interrupted)
    assert cli(f"{line} -threads 1", fails=True).status == 130
    assert [Path(name).read_bytes() for name in ("o.csv", "o.json")] == whole
    assert 0 < len(json.loads(Path("o.partial.json").read_text())) < 4


@posix
def test_two_kills_leave_the_whole_file_and_the_next_write_clears_up():
    Path("o.csv").write_text("whole")
    Path("o.csv").chmod(0o640)
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", KILLED_WRITER]).returncode == -9
    assert (Path("o.csv").read_text(), len(hidden_files())) == ("whole", 1)
    write_text("o.csv", "new")
    assert (Path("o.csv").read_text(), stat.S_IMODE(Path("o.csv").stat().st_mode), hidden_files()) == ("new", 0o640, [])


def test_two_writers_of_one_file_do_not_mix():
    first, second = OutputFile("o.csv"), OutputFile("o.csv")
    for output, text in ((first, "one"), (second, "two")):
        output.write_text(text)
    for output, text in ((first, "one"), (second, "two")):
        output.close()
        assert Path("o.csv").read_text() == text


@posix
def test_a_link_is_written_through():
    Path("real.csv").write_text("old")
    Path("o.csv").symlink_to("real.csv")
    write_text("o.csv", "new")
    assert (Path("o.csv").is_symlink(), Path("real.csv").read_text()) == (True, "new")


def test_only_a_video_that_can_be_drawn_again_is_replaced(cli):
    for name, count in (("clip.mp4", 3), ("holiday.mp4", 5)):
        write_video(name, [read_picture("d/a.png")] * count, np.arange(count) / 10)
    for _ in range(2):
        cli("detector demo m.cfg m.weights clip.mp4 -dont_show -out_filename holiday.mp4")
    assert {path.name: len(read_video(path)[1]) for path in Path().glob("holiday*")} == {
        "holiday.mp4": 3,
        "holiday.earlier.mp4": 5,
    }


@pytest.mark.parametrize("name", ["o.mp4", "o.mkv"])
def test_a_live_recording_is_playable_at_any_moment_and_is_kept(name):
    from darknet.video.outputs import DemoFiles, DemoTargets, FrameResult

    noise = np.random.default_rng(0).integers(256, size=(120, 64, 96, 3), dtype=np.uint8)
    write_video("clip.mp4", noise, np.arange(120) / 10)
    nothing = darknet.Detector("m.cfg", "m.weights").detect(noise[0], 1)
    targets = DemoTargets(**dict.fromkeys(DemoTargets._fields) | {"video": Path(name), "json_lines": Path("o.jsonl")})

    def record():
        source = VideoSource("clip.mp4")
        frames, files = list(source.read()), DemoFiles(targets, source, "boxes", overwrite=False)
        source.live = True
        for frame in frames:
            files.add(FrameResult(frame.number, nothing, frame.pixels, frame=frame, clock="noon"))
        Path(f"as-killed-{name}").write_bytes(Path(name).read_bytes())
        files.close(is_whole=False)

    record()
    assert len(read_video(f"as-killed-{name}")[1]) > 40
    with pytest.warns(darknet.DarknetWarning, match="earlier file is kept"):
        record()
    assert [len(read_video(path)[1]) for path in Path().glob(f"o*{name[1:]}")] == [120, 120]
    assert [len(path.read_text().splitlines()) for path in Path().glob("o*.jsonl")] == [120, 120]


@pytest.mark.parametrize("line", ["schedule m.cfg -out", "info m.cfg -plot"])
def test_a_chart_replaces_only_a_chart(cli, line):
    assert "-overwrite" in cli(f"{line} d/a.png", fails=True).err
    for name in ("o.png", "o.svg", "o.pdf") * 2:
        cli(f"{line} {name}")
