"""A route parses, calls one operation, and returns a model."""

from importlib import import_module
from pkgutil import iter_modules

ROUTERS = [import_module(f"{__name__}.{module.name}").router for module in iter_modules(__path__)]
