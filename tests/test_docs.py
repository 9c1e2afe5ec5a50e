import re
from pathlib import Path

import pytest
from support import ROOT

from darknet.cli import COMMANDS
from darknet.layers.registry import REGISTRY
from tools import cfg_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_is_the_generated_one():
    assert cfg_reference.PAGE.read_text("utf-8") == cfg_reference.render(), "run `make docs`"


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("page", ["python.md", "layers.md", "migrating.md"])
def test_the_examples_run(page):
    blocks, before = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL), dict(REGISTRY)
    assert len(blocks) > 1
    try:
        exec("\n".join(blocks), {"__name__": __name__})
    finally:
        REGISTRY.clear()
        REGISTRY.update(before)


@pytest.mark.usefixtures("project")
def test_the_commands_for_newcomers_run(cli):
    lines = re.findall(r"(?m)^darknet_cli (.*)", (ROOT / "docs/migrating.md").read_text())
    assert len([cli(line) for line in lines]) > 2


def test_every_command_is_in_the_manual():
    text = (ROOT / "docs/commands.md").read_text()
    assert [command for command in COMMANDS if f"`{command}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_the_demos_data_set_is_clean(cli):
    from tools.draw_shapes import draw_data_set

    data = draw_data_set(Path("demo"), {"train": 16, "valid": 4})
    assert "warning" not in cli("detector train yolo-demo -epochs 2 -workers 0 -map", data).err
