"""What one entry of TASKS stands for. Django makes a backend for each thread, and they share it."""

import logging
import threading
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.tasks import Task as DjangoTask

from oxcart.app import App
from oxcart.django.connections import handle_connections
from oxcart.django.handlers import handler_for
from oxcart.django.outbox import Outbox
from oxcart.django.results import AnyTask
from oxcart.errors import ConfigError, nearest
from oxcart.options import checked_options
from oxcart.record import Record
from oxcart.task import Task, define

log = logging.getLogger("oxcart.django")

APP_OPTIONS = ("name", "url", "include", "durability")
TASK_OPTIONS = ("attempts", "backoff", "timeout", "keep", "keep_dead", "max_bytes")


class Project:
    def __init__(self, alias: str, options: Mapping[str, Any], sender: type) -> None:
        try:
            self._defaults = _checked_defaults(options)
            self.app = App(**{name: options[name] for name in APP_OPTIONS if name in options})
        except ConfigError as error:
            raise ImproperlyConfigured(f'TASKS["{alias}"]["OPTIONS"]: {error}') from None
        self.outbox = Outbox(self.app.home, options.get("database", DEFAULT_DB_ALIAS))
        self._alias = alias
        self._sender = sender
        self._tasks: dict[str, tuple[AnyTask, Task[..., Any, Any]]] = {}
        self._defining = threading.Lock()
        handle_connections(self.app.home)
        self.app.home.registry.finder = self.find

    def define(self, task: AnyTask) -> Task[..., Any, Any]:
        """The Oxcart task that runs it."""
        name, home = task.module_path, self.app.home
        with self._defining:
            if name not in self._tasks:
                own = {option: getattr(task, option, ...) for option in TASK_OPTIONS}
                options = self._defaults | {k: v for k, v in own.items() if v is not ...}
                options |= {"queue": task.queue_name, "priority": int(task.priority)}
                handler = handler_for(task, home, self._sender)
                self._tasks[name] = task, define(home, handler, name, options)
        return self._tasks[name][1]

    def find(self, record: Record) -> AnyTask | None:
        """The task of a job. Django lets one be in any module, which may need importing."""
        if record.task not in self._tasks and record.args.startswith('{"args":'):
            module, _, attribute = record.task.rpartition(".")
            try:
                task = getattr(import_module(module), attribute, None)
                if isinstance(task, DjangoTask) and task.module_path == record.task:
                    self.define(task.using(backend=self._alias))
            except Exception as error:
                log.warning("%s could not be imported: %r", record.task, error)
        return self._tasks[record.task][0] if record.task in self._tasks else None


def _checked_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    known = {"database", *APP_OPTIONS, *TASK_OPTIONS}
    for name in options.keys() - known:
        raise ConfigError(f"{name!r} is not an option; {nearest(str(name).lower(), known)}")
    if "name" not in options:
        raise ConfigError('it needs the namespace of its jobs in the store, as in "name": "shop"')
    if (database := options.get("database", DEFAULT_DB_ALIAS)) not in connections:
        raise ConfigError(f"{database!r} is not in DATABASES; {nearest(database, connections)}")
    defaults = {name: options[name] for name in TASK_OPTIONS if name in options}
    checked_options(defaults, frozenset(TASK_OPTIONS))
    return defaults
