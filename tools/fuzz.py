"""Coverage-guided fuzzing of the readers, which may raise DarknetError and nothing else. It needs: pip install atheris

python -m tools.fuzz cfg|data|yaml|list|labels|weights|engine|graph [SECONDS] [libFuzzer's flags]
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import atheris
import torch  # noqa: F401 - loaded first, so that it is not instrumented

from tools.json_mutations import with_odd_fields

with atheris.instrument_imports(include=["darknet"]):
    import darknet.backends.cpu  # noqa: F401 - otherwise imported on use, and not instrumented
    from tools.readers import READERS, read_any, words


def _mutate_graph(data: bytes, max_size: int, seed: int) -> bytes:
    try:
        changed = with_odd_fields(data, seed)
    except ValueError:  # the empty input, which libFuzzer adds by itself
        return data
    return changed if len(changed) <= max_size else data


def main(kind: str, seconds: str = "60", *flags: str) -> None:
    """A crash's input stays in build/fuzz."""
    kept = Path("build/fuzz").absolute()
    shutil.rmtree(corpus := kept / kind, ignore_errors=True)
    corpus.mkdir(parents=True)
    for index, sample in enumerate(READERS[kind].samples()):
        (corpus / str(index)).write_bytes(sample)
    (kept / "words").write_text("".join(f'"{word}"\n' for word in words()), "utf-8")
    settings = [f"-max_total_time={seconds}", "-timeout=10", f"-dict={kept}/words", f"-artifact_prefix={kept}/{kind}-"]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        arguments = [sys.argv[0], str(corpus), *settings, *flags]
        if kind == "graph":
            arguments += ["-max_len=16384", "-cross_over=0"]
        mutator = {"custom_mutator": _mutate_graph} if kind == "graph" else {}
        atheris.Setup(arguments, lambda data: read_any(kind, data), **mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
