"""What a failed or mistaken command must not replace, and what must not reach the terminal."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from video_support import write_video

from darknet.cli import COMMANDS
from darknet.media.pictures import write_picture

pytestmark = pytest.mark.usefixtures("project")
MODEL = "obj.data m.cfg m.weights"


def all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and "cache" not in path.parts}


@pytest.mark.parametrize(
    "line",
    [
        f"detector test {MODEL} d/a.png -out truth.json",
        f"detector test {MODEL} d/a.png -out list.txt",
        "detect m.cfg m.weights d/a.png -out truth.json",
        "detect m.cfg m.weights d/a.png -out other.json",
        "detect m.cfg m.weights d/a.png -out d/a.txt",
        "detect m.cfg m.weights empty.txt d/a.png -out empty.txt",
        "detect m.cfg m.weights d/absent.png d/gone.png -out earlier.json",
        f"detector valid {MODEL} -out truth",
        f"detector valid {MODEL} -out other",
        f"detector demo {MODEL} clip.mp4 -jsonl truth.json",
        f"detector demo {MODEL} clip.mp4 -json_file_output other.json",
        f"detector demo {MODEL} clip.mp4 -json_file_output x.json -jsonl x.json",
        f"detector demo {MODEL} hollow.mp4 -json_file_output earlier.json",
        f"detector demo {MODEL} hollow.mp4 -jsonl earlier.json",
        "partial m.cfg m.weights obj.data 1",
        "rgbgr m.cfg m.weights d/a.png",
        "denormalize m.cfg m.weights notes",
        "average m.cfg obj.names m.weights m.weights -overwrite",
        "dataset convert obj.data -out truth.json -overwrite",
        "check obj.data -sheet d/a.png",
    ],
)
def test_nothing_is_replaced(cli, line):
    images = [{"id": name, "file_name": f"{name}.png"} for name in "abcd"]
    categories = [{"id": 1, "name": "green"}, {"id": 2, "name": "red"}]
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": [], "categories": categories}))
    Path("obj.data").write_text(Path("obj.data").read_text() + "annotations = truth.json\nresults = .\n")
    texts = {"other.json": '[{"task": 1}]', "earlier.json": '[{"frame_id": 1}]', "notes": "mine", "empty.txt": ""}
    for name, text in texts.items():
        Path(name).write_text(text)
    write_video("clip.mp4", [np.zeros((32, 32, 3), np.uint8)] * 3, [0, 1, 2], movflags="faststart")
    clip = Path("clip.mp4").read_bytes()
    Path("hollow.mp4").write_bytes(clip[: clip.index(b"mdat") + 4])
    before = all_files()
    cli(line, fails=True)
    assert all_files() == before


def test_results_replace_results_and_an_error_keeps_both(cli, monkeypatch):
    for pictures in ("d/a.png", "d"):
        cli(f"detect m.cfg m.weights {pictures} -out r.json")
    whole = Path("r.json").read_text()
    Path("drawn/b.jpg").mkdir(parents=True)
    assert (
        "results so far are in r.partial.json"
        in cli("detect m.cfg m.weights d -out r.json -save_dir drawn", fails=True).err
    )
    assert (len(json.loads(whole)), Path("r.json").read_text()) == (4, whole)
    assert len(json.loads(Path("r.partial.json").read_text())) == 2


@pytest.mark.parametrize("names", ["<5mm\n>5mm\n", "Cat\ncat\n", "é\ne\u0301\n", f"{'x' * 300}1\n{'x' * 300}2\n"])
def test_each_class_gets_a_file_of_its_own(cli, names):
    Path("obj.names").write_text(names, "utf-8")
    cli(f"detector valid {MODEL}")
    assert len({name.lower() for name in os.listdir("results")}) == 2  # noqa: PTH208


def test_a_picture_too_wide_for_a_jpeg_is_drawn_as_a_png(cli):
    write_picture(Path("strip.png"), np.zeros((4, 66_000, 3), np.uint8))
    cli("detect m.cfg m.weights strip.png")
    assert Path("predictions.png").exists()


@pytest.mark.skipif(os.name == "nt", reason="a file's name cannot hold these")
def test_control_characters_are_shown_as_text(cli):
    Path("obj.names").write_text("a\x1b[2J\x07\nb\x9b1m\x08\n", "utf-8")
    Path("d/a.png").rename("d/\x1b]0;x\r.png")
    Path("list.txt").write_text("d/b.png\nd/c.png\n")
    for line in (f"detector test {MODEL} d -thresh 0.01", f"detector map {MODEL}", "check obj.data"):
        result = cli(line)
        assert "a\\x1b[2J\\x07" in result.out
        assert (result.out + result.err).replace("\n", "").replace("\t", "").isprintable()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_knows_the_general_flags(cli, command):
    """It gets as far as -h, or else would stop at an unknown flag."""
    assert "-threads" in cli(f"{command} -threads 1 -device cpu -i 0 -nogpu -dont_show -verbose -log x -h").out


def test_the_flags_of_old_scripts(cli):
    flags = "-json_port 8070 -ext_output -show -verbose -log o.log -nocolor --dontshow -mAPepochs 2 -letter_box"
    assert "-json_port has no effect" in cli(f"detector {flags} train obj.data m.cfg -threads 1").err
    assert cli(f"detector map {MODEL} -map -iouthresh 0.75 -gpus 0").out.count("mAP@0.75") == 1
    assert "anchors = " in cli("detector calcanchors obj.data -numofclusters 1 -width 32 -height 32").out
    assert "unknown flag -out" in cli(f"detector recall {MODEL} -out x", fails=True).err


def test_threads_applies_to_an_export(cli, monkeypatch):
    monkeypatch.setattr("torch.set_num_threads", (counts := []).append)
    cli("export m.cfg m.weights -out m.dkengine -threads 1")
    assert counts == [1]
