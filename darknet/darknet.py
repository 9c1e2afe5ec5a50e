"""Scripts that lie beside a clone of Darknet say `from darknet import darknet`. They get the package itself."""

import sys

sys.modules[__name__] = sys.modules["darknet"]
