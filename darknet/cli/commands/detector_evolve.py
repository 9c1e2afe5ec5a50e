"""Search for the best hyperparameters with many short trainings, and write them as a -hyp file. The same command goes
on where it stopped. It needs the extra [evolve].

  darknet_cli detector evolve obj.data v5.cfg v5.weights -fit -size 320 -epochs 10 -trials 30
"""

from pathlib import Path

from darknet.cli.arguments import COUNT, WHOLE, Args, Parser
from darknet.cli.training import device_setting, settings_of
from darknet.cli.training_flags import add_fitting_flags, add_letter_box_flag


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("trials", "trainings in all, those of earlier calls included", COUNT, 30, metavar="N")
    parser.flag("fit", "fit the cfg to the data, and search around that recipe")
    parser.flag("scratch", "with -fit and a stock name, start from random weights and not from its official ones")
    parser.flag("single_cls", "merge all classes into one")
    add_letter_box_flag(parser)
    add_fitting_flags(parser)
    parser.flag("project", "where searches go (default runs/evolve)", Path, metavar="DIR")
    parser.flag("name", "of this search's folder (default exp)", str)
    parser.flag("workers", "loader processes; 0 loads in the main one", WHOLE, metavar="N")
    parser.device_flags()
    parser.set_defaults(gpus=None)


def run(args: Args) -> None:
    settings = settings_of(args, "data cfg")
    from darknet.train.evolution import evolve
    from darknet.train.memory import keep_freed_memory

    keep_freed_memory()
    best = evolve(trials=args.trials, single_cls=args.single_cls, device=device_setting(args), **settings)
    print(f"The best hyperparameters are in {best}")
