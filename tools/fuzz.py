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

with atheris.instrument_imports(include=["darknet"]):
    from tools.readers import READERS, read_any, words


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
        atheris.Setup([sys.argv[0], str(corpus), *settings, *flags], lambda data: read_any(kind, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
