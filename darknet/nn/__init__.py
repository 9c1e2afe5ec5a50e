"""The reference: a cfg's layers as plain torch modules. Importing the package registers every built-in section."""

from importlib import import_module
from pkgutil import iter_modules

from darknet.nn import heads, layers

for _package in (layers, heads):
    for _module in iter_modules(_package.__path__):
        import_module(f"{_package.__name__}.{_module.name}")
