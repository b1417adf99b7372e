"""The log: a JSON object on each line, or plain text for a person."""

import json
import logging
import logging.config
import sys
from datetime import UTC, datetime
from typing import Any

from plaintree_service.http.access import caller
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


def configure(settings: Settings) -> None:
    """Every process calls this, children too, so that no library's message or warning breaks the log's format."""
    logging.config.dictConfig(_configuration(settings))
    logging.captureWarnings(True)


def _configuration(settings: Settings) -> dict[str, Any]:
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
            "uvicorn.access": {"propagate": False},  # it quotes paths and queries; the route is logged instead
            "bs4": {"level": "ERROR"},  # the sender of an undecodable file is told, and the log need not be
            "python_multipart": {"level": "CRITICAL"},  # it quotes the bytes of a bad form
        },
    }
