import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT

from darknet.graph.operations import ACTIVATIONS
from darknet.runtime.library import ACTIVATION_CODES, Dtype, KernelCall, Kind, Limit, Tile, View


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_python_reads_the_header_as_the_compiler_does(tmp_path):
    facts = {member.name: member.value for enum in (Kind, Dtype, Limit, Tile) for member in enum}
    facts |= {name.upper(): ACTIVATION_CODES[name] for name in ACTIVATIONS}
    for struct in (View, KernelCall):
        facts[f"sizeof({struct.__name__})"] = ctypes.sizeof(struct)
        facts |= {f"offsetof({struct.__name__}, {name})": getattr(struct, name).offset for name, _ in struct._fields_}
    lines = ["#include <stddef.h>", f'#include "{ROOT.as_posix()}/darknet/runtime/kernels/call.h"']
    lines += [f'_Static_assert({fact} == {value}, "{fact}");' for fact, value in facts.items()]
    Path(source := tmp_path / "facts.c").write_text("\n".join(lines))
    result = subprocess.run(["cc", "-fsyntax-only", source], capture_output=True, text=True)
    assert (result.returncode, result.stderr, len(facts) > 90) == (0, "", True)
