"""Search for the best hyperparameters with many short trainings, and write them as a -hyp file. The same command goes
on where it stopped. It needs the extra [evolve].

  darknet_cli detector evolve obj.data v5.cfg v5.weights -fit -size 320 -epochs 10 -trials 30
"""

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.training import (
    add_fitting_flags,
    add_letter_box_flag,
    add_settings,
    add_task_flag,
    device_setting,
    settings_of,
)


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("trials", "trainings in all, those of earlier calls included", COUNT, 30, metavar="N")
    add_settings(parser, "fit scratch single_cls classes keep_classes project name workers")
    add_task_flag(parser)
    add_letter_box_flag(parser)
    add_fitting_flags(parser)
    parser.device_flags()


def run(args: Args) -> None:
    settings = settings_of(args, "data cfg")
    from darknet.train.evolution import evolve
    from darknet.train.memory import keep_freed_memory

    keep_freed_memory()
    best = evolve(trials=args.trials, device=device_setting(args), **settings)
    print(f"The best hyperparameters are in {best}")
