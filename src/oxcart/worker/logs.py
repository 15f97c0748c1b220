"""Fits Oxcart's log in with whatever logging the app sets up, at import or later.

The app's handlers keep their destinations and formats. A line that none of them takes goes to
standard error, and a line that is logged inside a job names the job wherever it goes.
"""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from logging.handlers import QueueHandler
from typing import Any

from oxcart.worker.log_formats import (
    JobContextFilter,
    JobNamingFormatter,
    JsonFormatter,
    LogFormat,
    TextFormatter,
)

_JOB_FILTER = JobContextFilter()
_SAMPLE = logging.LogRecord("sample", logging.INFO, "", 0, "text", None, None)
_RLock = type(threading.RLock())
_root = logging.getLogger()
_setups: list["_Setup"] = []
"""One for each worker or server that is running in this process."""


class _Setup:
    """For a worker inside the user's process, whose levels and formats belong to the user."""

    def repair(self) -> None:
        for logger in _loggers():
            # `dictConfig` and `fileConfig` disable every logger that they do not name.
            if logger.name.partition(".")[0] == "oxcart":
                logger.disabled = False
        for handler in _handlers():
            if _JOB_FILTER not in handler.filters:
                handler.filters = [_JOB_FILTER, *handler.filters]
            if _needs_naming(handler):
                handler.setFormatter(JobNamingFormatter(handler.formatter))

    def undo(self) -> None:
        for handler in () if _setups else _handlers():
            handler.removeFilter(_JOB_FILTER)
            if isinstance(handler.formatter, JobNamingFormatter):
                handler.setFormatter(handler.formatter.wrapped)


class _ProcessSetup(_Setup):
    """For Oxcart's own processes. A format or level of None was not given on the command line."""

    def __init__(self, format: LogFormat | None, level: str | None) -> None:
        self.is_importing = False
        self._format = format
        self._level = level
        self._formatter = JsonFormatter() if format == "json" else TextFormatter()
        self._seen_handlers: list[logging.Handler] = []
        self._make_record = logging.getLogRecordFactory()
        self.fallback = logging.StreamHandler()
        self.fallback.setFormatter(self._formatter)
        self.fallback.addFilter(self._is_unhandled)
        self._last_resort, logging.lastResort = logging.lastResort, self.fallback
        logging.setLogRecordFactory(self._repair_and_make_record)
        # Oxcart's logger has its own level, so a level that the app gives the root hides no job.
        self._levels = {logger: logger.level for logger in (_root, logging.getLogger("oxcart"))}
        for logger in self._levels:
            logger.setLevel((level or "info").upper())

    def repair(self) -> None:
        if not self.is_importing:
            _root.addHandler(self.fallback)
        self._seen_handlers = list(_root.handlers)
        for handler in filter(_is_console, _handlers()):
            if self._format or (handler in _root.handlers and _has_default_format(handler)):
                handler.setFormatter(self._formatter)
        if self._level:
            for logger in self._levels:
                if logging.getLevelName(logger.level) != self._level.upper():
                    logger.setLevel(self._level.upper())
        super().repair()

    def undo(self) -> None:
        logging.setLogRecordFactory(self._make_record)
        logging.lastResort = self._last_resort
        _root.removeHandler(self.fallback)
        for logger, level in self._levels.items():
            logger.setLevel(level)
        super().undo()

    def _repair_and_make_record(self, *args: Any, **kwargs: Any) -> logging.LogRecord:
        """`logging` has no hook for a change of its setup, so each new record checks for one."""
        if _root.handlers != self._seen_handlers:
            self.repair()
        return self._make_record(*args, **kwargs)

    def _is_unhandled(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            for handler in logger.handlers:
                # The root's handlers are the app's whole log, so what they filter out stays out.
                if (
                    handler is not self.fallback
                    and _writes_a_log(handler)
                    and (logger is _root or _accepts(handler, record))
                ):
                    return False
            logger = logger.parent if logger.propagate else None
        return True


@contextmanager
def process_logging(format: LogFormat | None = None, level: str | None = None) -> Iterator[None]:
    """Set up the log of one of Oxcart's own processes."""
    with _applied(_ProcessSetup(format, level)):
        yield


@contextmanager
def importing_app() -> Iterator[None]:
    """Leave the root logger without a handler, or the app's `basicConfig` would do nothing."""
    setup = _setups[-1]
    assert isinstance(setup, _ProcessSetup)
    setup.is_importing = True
    _root.removeHandler(setup.fallback)
    try:
        yield
    finally:
        setup.is_importing = False
        setup.repair()


def naming_jobs() -> AbstractContextManager[None]:
    """Have the user's own handlers name jobs, and put them back as they were afterwards."""
    return _applied(_Setup())


@contextmanager
def _applied(setup: _Setup) -> Iterator[None]:
    _setups.append(setup)
    try:
        setup.repair()
        yield
    finally:
        _setups.remove(setup)
        setup.undo()


def repair_logging() -> None:
    """Catch up with changes that the app has made to its logging since the last call."""
    if _setups:
        _setups[0].repair()


def release_logging_locks() -> None:
    """Call this on a thread that was interrupted, perhaps inside `logging`.

    Before Python 3.13 it takes its locks outside `try`, so every other thread could wait for ever.
    """
    for lock in (getattr(logging, "_lock", None), *(handler.lock for handler in _handlers())):
        with suppress(RuntimeError):  # This thread does not hold the lock, or no longer does.
            while isinstance(lock, _RLock):
                lock.release()


def _loggers() -> list[logging.Logger]:
    known = list(_root.manager.loggerDict.values())
    return [_root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _handlers() -> set[logging.Handler]:
    attached = {handler for logger in _loggers() for handler in logger.handlers}
    return attached | {logging.lastResort} if logging.lastResort else attached


def _is_console(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)


def _has_default_format(handler: logging.Handler) -> bool:
    """As left by a bare `basicConfig()`, which `logging.info()` also calls."""
    formatter = handler.formatter
    if type(formatter) is logging.Formatter:
        with suppress(ValueError):  # The format has fields that the sample lacks.
            return formatter.format(_SAMPLE) == "INFO:sample:text"
    return formatter is None


def _needs_naming(handler: logging.Handler) -> bool:
    """Other handlers without a formatter send whole records, which have the job's fields."""
    if handler.formatter is None:
        return isinstance(handler, logging.StreamHandler | QueueHandler)
    return not isinstance(handler.formatter, TextFormatter | JsonFormatter | JobNamingFormatter)


def _writes_a_log(handler: logging.Handler) -> bool:
    """A handler for errors only, such as Sentry's or Django's mail, stands beside the log."""
    return not isinstance(handler, logging.NullHandler) and (
        handler.level <= logging.WARNING or _is_console(handler)
    )


def _accepts(handler: logging.Handler, record: logging.LogRecord) -> bool:
    return record.levelno >= handler.level and bool(handler.filter(record))
