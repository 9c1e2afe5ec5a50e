"""What differs most between systems. `make windows` runs these under Wine too."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training_support import COMMAND, TRAIN, loaded, settings
from video_support import read_video, write_video

pytestmark = pytest.mark.usefixtures("project")

# A plugin that starts workers as Windows and macOS do, and presses Ctrl-C in the fourth step.
CTRL_C = """
import multiprocessing, os, signal, sys, time
from darknet.nn.network import Network

if multiprocessing.parent_process() is None:
    multiprocessing.set_start_method("spawn", force=True)
    train_step = Network.train_step

    def interrupted(net, *batch, **options):
        if net.iteration == 3:
            os.kill(0, signal.CTRL_C_EVENT if sys.platform == "win32" else signal.SIGINT)
            time.sleep(0.5)
        return train_step(net, *batch, **options)

    Network.train_step = interrupted
"""


def own_console():
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def test_ctrl_c_with_spawned_workers_saves_and_resuming_ends_as_an_unbroken_run(cli):
    settings("max_batches=8")
    cli(f"{TRAIN} m.weights -clear -project whole")
    expected = Path("out/m_final.weights").read_bytes()
    shutil.rmtree("out")
    Path("ctrl_c.py").write_text(CTRL_C)
    command = [*COMMAND, *f"{TRAIN} m.weights -clear -workers 2 -plugin ctrl_c.py".split()]
    stopped = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **own_console())
    assert (stopped.returncode, "Traceback" in stopped.stderr) == (130, False), stopped.stderr
    assert "loader process" not in stopped.stderr
    assert loaded("out/m_last.weights").iteration == 4
    cli("detector train -resume")
    assert Path("out/m_final.weights").read_bytes() == expected


def test_a_project_whose_paths_are_not_ascii(cli, monkeypatch):
    settings("max_batches=2")
    home = Path("données 猫").absolute()
    shutil.copytree("d", home / "снимки")
    shutil.copy("m.cfg", home / "modèle.cfg")
    monkeypatch.chdir(home)
    Path("λίστα.txt").write_text("".join(f"снимки/{name}.png\n" for name in "abcd"), encoding="utf-8")
    Path("имена.names").write_text("зелёный\n赤\n", encoding="utf-8")
    data = "classes=2\ntrain=λίστα.txt\nvalid=λίστα.txt\nnames=имена.names\nbackup=出力\n"
    Path("ñ.data").write_text(data, encoding="utf-8")
    cli("detector train ñ.data modèle.cfg -map -seed 1 -workers 0")
    cli("export ñ.data modèle.cfg 出力/modèle_final.weights -out moteur_é.dkengine")
    cli("detect moteur_é.dkengine снимки -thresh 0.001 -out résultat.json -save_dir 絵")
    records = json.loads(Path("résultat.json").read_bytes())
    assert {one["name"] for record in records for one in record["objects"]} == {"зелёный", "赤"}
    assert sorted(path.name for path in Path("絵").iterdir()) == [f"{name}.jpg" for name in "abcd"]
    write_video("vidéo.mp4", [np.zeros((64, 96, 3), np.uint8)] * 3, [0, 0.1, 0.2])
    cli("detector demo moteur_é.dkengine vidéo.mp4 -dont_show -out_filename 映像.mp4")
    assert len(read_video("映像.mp4")[1]) == 3
