"""Loads the plugins that `covey.toml` enables. What is wrong with one is kept as its fault, not raised."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from pydantic import TypeAdapter, ValidationError

from covey.config.servers import ServerConfig, ServerName
from covey.errors import ConfigError, describe_problems
from covey.fields import PLUGIN
from covey.plugins import Plugin
from covey.redaction import describe

GROUP = "covey.plugins"

# So that `plugin__NAME__SERVER__` is whole in a tool's name, even one that was shortened.
_LONGEST_NAMES = 36


@dataclass(frozen=True)
class Loaded:
    tools: list[str] = field(default_factory=list)
    hooks: str | None = None
    servers: dict[str, ServerConfig] = field(default_factory=dict)
    fault: str | None = None


_enabled: dict[str, Loaded] = {}


def load(name: str) -> Loaded:
    if name not in _enabled:
        try:
            _enabled[name] = _read(name)
        except ValidationError as error:
            _enabled[name] = Loaded(fault=describe_problems(error.errors()))
        except (Exception, SystemExit) as error:
            _enabled[name] = Loaded(fault=str(error) if isinstance(error, ConfigError) else describe(error))
    return _enabled[name]


def named(path: str) -> Loaded:
    """The plugin of `plugin/NAME`, or of anything below it. A pinned definition may name one that is off by now."""
    return _enabled.get(path.split("/")[1]) or Loaded(fault="covey.toml does not enable it")


def hooks_path(path: str) -> str:
    """The import path behind an entry of an agent's `hooks`."""
    if not path.startswith(PLUGIN):
        return path
    if (plugin := named(path)).hooks is None:
        raise ConfigError(plugin.fault or "the plugin has no hooks")
    return plugin.hooks


def _read(name: str) -> Loaded:
    from importlib.metadata import entry_points

    found = entry_points(group=GROUP, name=name)
    if len(found) != 1:
        raise ConfigError(
            f"{'more than one' if found else 'no'} installed package has the entry point {name!r} in {GROUP}"
        )
    plugin = next(iter(found)).load()
    if not isinstance(plugin, Plugin):
        raise ConfigError(f"its entry point names a {type(plugin).__name__}, not a covey.plugins.Plugin")
    if isinstance(plugin.tools, str):
        raise ConfigError("its tools must be a list")
    servers = TypeAdapter(dict[ServerName, ServerConfig]).validate_python(plugin.servers)
    if long := [server for server in servers if len(name + server) > _LONGEST_NAMES]:
        raise ConfigError(f"its name and that of its server {long[0]!r} exceed {_LONGEST_NAMES} characters together")
    return Loaded([_path_of(tool) for tool in plugin.tools], _path_of(plugin.hooks) if plugin.hooks else None, servers)


def _path_of(code: Any) -> str:
    if isinstance(code, str):
        return code
    if isinstance(code, ModuleType):
        return code.__name__
    if "<" in getattr(code, "__qualname__", "<"):
        raise ConfigError(f"a {type(code).__name__} of it cannot be imported by name, so give its path as module:name")
    return f"{code.__module__}:{code.__qualname__}"
