"""Write the cfg that `detector train -fit` would train, and stop. With WEIGHTS, write its starting weights beside it.

darknet_cli detector new obj.data yolov4-tiny -size 320 -epochs 40 -out my.cfg
"""

from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args, Parser
from darknet.cli.training import settings_of
from darknet.cli.training_flags import add_fitting_flags


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("out", "the new cfg; by default it is named after the data and the cfg", Path, metavar="FILE")
    parser.flag("force", "replace files of those names")
    parser.flag("single_cls", "merge all classes into one")
    add_fitting_flags(parser)
    parser.dialect_flag()


def run(args: Args) -> None:
    given: dict[str, Any] = settings_of(args, "data cfg") | {
        "fit": True,
        "task": "detector",
        "single_cls": args.single_cls,
    }
    from darknet.cli.outputs import model_files, write_model
    from darknet.train.planning import plan_run
    from darknet.train.settings import Settings

    name = args.out or f"{given['data'].stem}-{given['cfg'].name.removesuffix('.cfg')}"
    files = model_files(name, args.force, weights="weights" in given)
    plan = plan_run(Settings.of(**given))
    write_model(files, plan.sections, plan.net, plan.task.names)
