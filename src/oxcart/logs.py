"""Log output for Oxcart's own processes, with the id and task of the job that a line is about."""

import json
import logging
from datetime import UTC, datetime
from typing import Literal

from oxcart.context import running

LogFormat = Literal["text", "json"]

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_ESCAPES = {
    code: repr(chr(code))[1:-1]
    for code in (*range(32), *range(127, 160))
    if chr(code) not in "\n\t"
}


class JobFilter(logging.Filter):
    """Add it to a handler to give `job_id` and `task` to records that are logged inside a job."""

    def filter(self, record: logging.LogRecord) -> bool:
        if not hasattr(record, "job_id") and (job := running.get(None)):
            record.job_id, record.task = job.id, job.task
        return True


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        job = f"[{vars(record).get('task')} {record.job_id}] " if hasattr(record, "job_id") else ""
        moment = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        # A job's text can neither drive the terminal nor pass for a line of its own.
        message = super().format(record).translate(_ESCAPES).replace("\n", "\n    ")
        return f"{moment} {record.levelname:<7} {job}{message}"


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": super().format(record),
        }
        extra = {
            name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS
        }
        return json.dumps(line | extra, default=str)


def configure_logging(format: LogFormat = "text", level: str = "info") -> None:
    """Log to standard error, unless the program has set up logging itself."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    for installed in logging.getLogger().handlers:
        installed.addFilter(JobFilter())
