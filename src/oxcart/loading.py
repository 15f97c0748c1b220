"""Names for modules that run as scripts, and finding the app that a command line names."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from oxcart.errors import ConfigError, nearest

T = TypeVar("T")


def task_name(function: Callable[..., Any]) -> str:
    """The same whether the function's module is imported or run."""
    module = function.__module__
    if not hasattr(function, "__name__"):
        raise ConfigError(f"{function!r} has no name of its own; give it one with name=")
    if module in ("__main__", "__mp_main__"):
        main = sys.modules[module]
        if spec := getattr(main, "__spec__", None):
            module = spec.name
        elif file := getattr(main, "__file__", None):
            module = _import_path(Path(file))[1]
    return f"{module}.{function.__name__}"


def load_attribute(spec: str, kind: type[T]) -> T:
    """`spec` is `module:attribute` or a file's path. The attribute may be left out if the module
    has just one of that kind, and may be a function that returns it.
    """
    target, _, attribute = spec.partition(":")
    module = _import(target)
    found = {name: value for name, value in vars(module).items() if isinstance(value, kind)}
    if not attribute:
        if len(set(map(id, found.values()))) == 1:
            return next(iter(found.values()))
        problem = f"has several; write {target}:NAME with one of {', '.join(found)}"
        raise ConfigError(f"{target} {problem if found else f'has no oxcart.{kind.__name__}'}")
    if not hasattr(module, attribute):
        raise ConfigError(f"{target} has no {attribute!r}; {nearest(attribute, found)}")
    value = getattr(module, attribute)
    if type(value).__name__ == "function" and _takes_nothing(value):
        value = value()
    if not isinstance(value, kind):
        what = f"is a {type(value).__name__}, not an oxcart.{kind.__name__}"
        raise ConfigError(f"{spec} {what}; {nearest(attribute, found)}")
    return value


def _takes_nothing(function: Any) -> bool:
    return bool(function.__code__.co_argcount == len(function.__defaults__ or ()))


def _import(target: str) -> ModuleType:
    root, name = Path.cwd(), target
    if target.endswith(".py") or "/" in target:
        if not Path(target).is_file():
            raise ConfigError(f"there is no file {target}; APP is module:attribute or a .py file")
        root, name = _import_path(Path(target))
    if not name or name.startswith("."):
        raise ConfigError(f"{target!r} is no module; APP is module:attribute or a .py file")
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(
            f"there is no module {name!r} in {root} or on the Python path; "
            "APP is module:attribute or a .py file"
        ) from None
    if name != target and Path(module.__file__ or "").resolve() != Path(target).resolve():
        raise ConfigError(f"{target} has the name of another module, {module}; rename it")
    return module


def _import_path(file: Path) -> tuple[Path, str]:
    """The directory from which the file is imported, and its dotted name from there."""
    file = file.resolve()
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)
