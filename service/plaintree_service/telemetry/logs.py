"""The log: a JSON object on each line, or plain text for a person."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from plaintree_service.caller import caller
from plaintree_service.settings import Settings


class JsonLines(logging.Formatter):
    """Adds the request's id and sender, and whatever came as `extra={"fields": …}`."""

    def format(self, record: logging.LogRecord) -> str:
        asking = caller.get()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(line | (asking._asdict() if asking.request_id else {}) | getattr(record, "fields", {}))


def configuration(settings: Settings) -> dict[str, Any]:
    """For `logging.config.dictConfig`."""
    style = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "json": {"()": f"{__name__}.{JsonLines.__name__}"},
            "text": {"format": "%(levelname)-8s %(message)s"},
        },
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": style}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "plaintree": {"level": settings.log_level.upper()},
            "uvicorn": {"level": settings.log_level.upper()},
            "python_multipart": {"level": "CRITICAL"},  # it quotes the bytes of a bad form
        },
    }
