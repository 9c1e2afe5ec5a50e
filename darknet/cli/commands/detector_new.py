"""Write the cfg that `detector train -fit` would train, and stop. With WEIGHTS, write its starting weights beside it.

darknet_cli detector new obj.data yolov4-tiny -size 320 -epochs 40 -out my.cfg
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.rewriting import add_output_flags, model_files, write_model
from darknet.cli.training import add_fitting_flags, add_letter_box_flag, add_settings, add_task_flag, settings_of


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    add_output_flags(parser, "the data's and the cfg's")
    add_settings(parser, "single_cls classes")
    add_task_flag(parser)
    add_letter_box_flag(parser)
    add_fitting_flags(parser)
    parser.dialect_flag()


def run(args: Args) -> None:
    given = settings_of(args, "data cfg")
    from darknet.train.preparation import prepare_run
    from darknet.train.settings import Settings

    name = args.out or f"{given['data'].stem}-{given['cfg'].name.removesuffix('.cfg')}"
    inputs = [given[role] for role in ("data", "weights") if role in given]
    files = model_files(name, args.overwrite, inputs, weights="weights" in given)
    given["scratch"] = "weights" not in given  # then only a cfg is written
    fitted = prepare_run(Settings.of(**given | {"task": args.task or "detector", "fit": True}))
    fitted.net.names = fitted.task.names
    write_model(files, fitted.net)
