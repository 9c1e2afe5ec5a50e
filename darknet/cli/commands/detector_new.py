"""Write the cfg that `detector train -fit` would train, and stop. With WEIGHTS, write its starting weights beside it.

darknet_cli detector new obj.data yolov4-tiny -size 320 -epochs 40 -out my.cfg
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.rewriting import add_output_flags, model_files, write_model
from darknet.cli.training import settings_of
from darknet.cli.training_flags import add_fitting_flags, add_letter_box_flag


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    add_output_flags(parser, "the data's and the cfg's")
    parser.flag("single_cls", "merge all classes into one")
    add_letter_box_flag(parser)
    add_fitting_flags(parser)
    parser.set_defaults(fit=True)
    parser.dialect_flag()


def run(args: Args) -> None:
    given = settings_of(args, "data cfg")
    from darknet.train.preparation import prepare_run
    from darknet.train.settings import Settings

    name = args.out or f"{given['data'].stem}-{given['cfg'].name.removesuffix('.cfg')}"
    inputs = [given[role] for role in ("data", "weights") if role in given]
    files = model_files(name, args.overwrite, inputs, weights="weights" in given)
    given["scratch"] = "weights" not in given  # then only a cfg is written
    prepared = prepare_run(Settings.of(task="detector", single_cls=args.single_cls, **given))
    prepared.net.names = prepared.task.names
    write_model(files, prepared.net)
