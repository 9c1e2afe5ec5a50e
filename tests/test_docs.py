import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, cfg_text
from task_support import draw_set
from video_support import write_video

from darknet.cli import COMMANDS, main
from darknet.media.pictures import read_picture, write_picture
from tools import cfg_reference
from tools.check_installs import SMALL_PACKAGES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"(?m)^darknet_cli (.*)")
OUT_OF_REACH = r"^import|^serve|^detect yolov4-tiny|-gpus|tensorrt|rtsp:|-c 0|exp3|-plugin"


def python_blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def correct_labels(folder):
    """In place of the person who corrects: a barely trained model may have found nothing."""
    for path in Path(folder).glob("*.png"):
        shape = {"label": "red", "shape_type": "rectangle", "points": [[9, 9], [30, 30]]}
        path.with_suffix(".json").write_text(json.dumps({"shapes": [shape]}))


def test_the_reference_is_the_generated_one():
    assert cfg_reference.PAGE.read_text("utf-8") == cfg_reference.render(), "run `make docs`"


def test_the_performance_tables_are_the_stored_figures():
    from tools import performance_page  # imports matplotlib, which `make gpu-check` does without

    assert performance_page.PAGE.read_text("utf-8") == performance_page.render(), "run `make docs`"


@pytest.mark.usefixtures("manuals_files", "registry")
@pytest.mark.parametrize(
    "page",
    [
        "detect.md",
        "python.md",
        "layers.md",
        "migrating.md",
        "large-pictures.md",
        "video.md",
        "labelling.md",
        "../README.md",
    ],
)
def test_the_examples_run(page):
    blocks = python_blocks(page)
    assert blocks
    code = re.sub(r"# Correct the labels in (\S+).*", r"correct_labels('\1')", "\n".join(blocks))
    exec(code, {"__name__": __name__, "correct_labels": correct_labels})


@pytest.mark.usefixtures("manuals_files")
def test_the_example_of_a_task_runs(cli, capsys):
    cli("detector train data.yaml yolov4-tiny -fit -task masks -max_batches 2 -workers 0")
    exec("\n".join(python_blocks("tasks.md")), {})
    assert capsys.readouterr().out.startswith("masks [")


@pytest.mark.sweep
def test_the_manuals_own_loop_learns_the_shapes():
    from tools.draw_shapes import draw_data_set

    data, names = draw_data_set(Path(), {"train": 480, "valid": 40}), {}
    exec("\n".join(python_blocks("pytorch.md")), names)
    detector = names["detector"]
    assert detector.evaluate(data).map50 > 0.7


@pytest.fixture
def manuals_files(project, build):
    """Tiny files under the names that the manual uses."""
    Path("backup").mkdir()
    for name in ("my", "yolov4-tiny", "backup/my_best"):
        shutil.copy("m.cfg", f"{name}.cfg")
        shutil.copy("m.weights", f"{name}.weights")
    shutil.copy("m.cfg", "yolov4-tiny")
    shutil.copy("m.weights", "backbone.conv.29")
    shutil.copy("d/a.png", "photo.jpg")
    for folder in ("labelled", "raccoons", "val2017", "flowers/rose", "flowers/iris", "Annotations"):
        shutil.copytree("d", folder)
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"
    for name in "abcd":
        Path(f"Annotations/{name}.xml").write_text(f"<annotation><object><name>a</name>{box}</object></annotation>")
    main(["dataset", "convert", "obj.data", "-out", "instances.json"])
    coco = json.loads(Path("instances.json").read_text("utf-8"))
    for own in coco["annotations"]:
        x, y, width, height = own["bbox"]
        own["segmentation"] = [[x, y, x + width, y, x, y + height]]
    Path("instances.json").write_text(json.dumps(coco))
    for folder in ("survey", "my-export"):
        shutil.copytree("d", folder)
    Path("labelled/classes.txt").write_text("green\nred\n")
    Path("raccoons/classes.txt").write_text("raccoon\nfox\n")
    for path in Path("d").glob("*.png"):
        write_picture(Path("photos", f"new-{path.name}"), read_picture(path)[::-1])
    Path("my_layers.py").touch()
    draw_set("masks")
    Path("my.names").write_text("person\nred\n")
    Path("obj.data").write_text(Path("obj.data").read_text("utf-8").replace("= out", "= backup"))
    for name in ("book.txt", "other.txt"):
        Path(name).write_text(f"ROMEO: {name}\n" * 40)
    rnn = "[net] inputs=128 batch=2 time_steps=4 [gru] output=4 [connected] output=128 [softmax]"
    Path("char-rnn").write_text(cfg_text(rnn))
    classifier = build("[net] width=8 height=8 channels=3 [conv] filters=4 [avgpool] [connected] output=9 [softmax]")
    classifier.save_weights("resnet18.weights")
    shutil.copy("net.cfg", "resnet18.cfg")
    write_video("clip.mp4", [read_picture("photo.jpg")], [0])


@pytest.mark.usefixtures("manuals_files")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if COMMAND.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_the_commands_run(cli, monkeypatch, page):
    """Trainings are cut short. Commands that need a download or hardware have their flags checked."""
    for line in COMMAND.findall(page.read_text("utf-8")):
        words = shlex.split(line, comments=True)
        if words[1:2] == ["train"] and "-resume" not in words:
            words += ["-max_batches", "2"] + ([] if words[0] == "rnn" else ["-workers", "0"])
        if words[0] == "partial":
            words[-1] = "1"
            Path(words[-2]).unlink()  # which is there for the pages that start from it
        with monkeypatch.context() as patch:
            if re.search(OUT_OF_REACH, line):
                module = {"import": "import_", "detect": "detect", "serve": "serve"}.get(words[0], "_".join(words[:2]))
                patch.setattr(f"darknet.cli.commands.{module}.run", lambda args: 0)
            cli("", *words)  # which asserts that it succeeds
        if "labelme" in words and words[1] == "label":
            correct_labels(words[words.index("-out") + 1])


def test_every_command_is_in_the_manual():
    text = (ROOT / "docs/commands.md").read_text("utf-8")
    assert [command for command in COMMANDS if f"`{command}" not in text] == []


@pytest.mark.parametrize("page", ["architecture.md", "layers.md"])
def test_the_source_files_that_a_page_names_exist(page):
    named = re.findall(r"`(\w+/[\w/]*(?:\.py|\.h)?)`", (ROOT / "docs" / page).read_text("utf-8"))
    assert named
    assert [name for name in named if not (ROOT / name).exists() and not any(ROOT.glob(f"darknet/**/{name}"))] == []


def test_the_smallest_install_is_the_one_that_is_checked():
    assert f"pip install {' '.join(SMALL_PACKAGES)}\n" in (ROOT / "docs/deployment.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8")) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_demos_data_set_is_clean(cli):
    from tools.draw_shapes import draw_data_set

    data = draw_data_set(Path("demo"), {"train": 16, "valid": 4})
    assert "warning" not in cli("detector train yolo-demo -epochs 2 -workers 0 -map", data).err
