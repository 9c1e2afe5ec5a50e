"""Plot the learning rate over a run, and print some of its values. Several cfgs or policies are laid side by side.

darknet_cli schedule my.cfg
darknet_cli schedule my.cfg -policy step,exp,poly,sig,onecycle -out policies.png
"""

import sys
from collections.abc import Collection
from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.training import add_set_flag
from darknet.common.dialect import dialect_named
from darknet.common.errors import DarknetError
from darknet.formats.cfg import read_cfg
from darknet.formats.net_options import POLICIES, NetOptions, missing_keys, read_net_options, suggested_keys
from darknet.formats.options import Reader
from darknet.formats.replacing import check_chart_output

_POINTS = 2000  # of a curve
_SHARES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 1)  # of the run, in the table
_POLICY_KEYS = ("step", "scale", "gamma", "steps", "scales")  # whose meaning depends on the policy


def add_arguments(parser: Parser) -> None:
    parser.files("CFG [CFG ...]")
    parser.flag("policy", "in place of the cfg's, with keys that suit the run; or `all`", str, metavar="A,B")
    parser.flag("max_batches", "in place of the cfg's", COUNT, metavar="N")
    add_set_flag(parser)
    parser.flag("log", "a logarithmic scale")
    parser.flag("out", "a .png, .svg or .pdf", Path, Path("schedule.png"), metavar="FILE")
    parser.dialect_flag()
    parser.overwrite_flag("a file that is no earlier chart")


def _switch_policy(keys: dict[str, str], policy: str, length: int, asked: Collection[str]) -> None:
    """Edits `keys`: drops the old policy's, except those `asked` for by -set, and adds what the new one needs."""
    stale = set(_POLICY_KEYS) - set(asked)
    if policy != "steps":
        stale |= {"steps", "scales"}
    for key in stale:
        keys.pop(key, None)
    keys |= {"policy": policy} | missing_keys(policy, length, keys)


def _options(path: Path, policy: str | None, args: Args) -> tuple[str, NetOptions]:
    """A title that names the policy and its keys, and the cfg's [net] options with the flags applied."""
    from darknet.train.overrides import check_key

    net, dialect = read_cfg(path).front, dialect_named(args.dialect or "alexeyab")
    if net is None or net.type not in ("net", "network"):
        raise DarknetError("a cfg starts with [net]", path)
    asked = dict(args.set or ())
    if args.max_batches:
        asked["max_batches"] = str(args.max_batches)
    for key, value in (asked | ({"policy": policy} if policy else {})).items():
        check_key(NetOptions, key, value, dialect, f"the setting {key}")
    keys = net.options
    keys |= asked
    length = Reader(dialect).read(NetOptions, net).max_batches
    if not length:
        raise DarknetError("[net] has no max_batches; set it, or pass -max_batches", path)
    if policy and policy != keys.get("policy"):
        _switch_policy(keys, policy, length, asked)
    reader = Reader(dialect)
    options = read_net_options(reader, net)
    reader.flush()
    takes_keys = bool(suggested_keys(options.policy, 0))
    settings = [f"{key}={keys[key]}" for key in _POLICY_KEYS if takes_keys and key in keys]
    return f"{options.policy}\n{' '.join(settings)}".strip(), options


def run(args: Args) -> None:
    paths = [sort_files([word], "cfg")["cfg"] for word in args.files] or [sort_files([], "cfg")["cfg"]]
    check_chart_output(args.out, (".png", ".svg", ".pdf"), args.overwrite)
    from darknet.common.table import print_table
    from darknet.nn.optim.lr_schedule import learning_rate
    from darknet.train.charts import draw_schedules

    policies = list(POLICIES) if args.policy == "all" else (args.policy or "").replace(",", " ").split()
    curves, rows = {}, []
    for path in paths:
        for policy in policies or [""]:
            title, options = _options(path, policy, args)
            if len(paths) > 1:
                title = f"{path}: {title}"
            last = options.max_batches
            steps = sorted({1 + (last - 1) * point // _POINTS for point in range(_POINTS + 1)})
            curves[title] = steps, [learning_rate(options, step) for step in steps]
            rates = [f"{learning_rate(options, max(round(share * last), 1)):.3g}" for share in _SHARES]
            rows.append([title.replace("\n", " "), last, *rates])
    print_table(["policy", "steps>", "first>", *(f"{share:.0%}>" for share in _SHARES[1:])], rows)
    draw_schedules(args.out, curves, args.log)
    print(f"The chart is {args.out}", file=sys.stderr)
