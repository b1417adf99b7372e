"""The log: a JSON object on each line, or plain text for a person."""

import json
import logging
import logging.config
import sys
from datetime import UTC, datetime

from plaintree_service.http.access import caller
from plaintree_service.settings import Settings


class JsonFormatter(logging.Formatter):
    """Adds the request's id and sender, and whatever came as `extra={"fields": …}`."""

    def format(self, record: logging.LogRecord) -> str:
        sender = caller.get()
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": super().format(record),
        }
        return json.dumps(line | (sender._asdict() if sender.request_id else {}) | getattr(record, "fields", {}))


def configure(settings: Settings) -> None:
    """Every process calls this, children too, so that no library's message or warning breaks the log's format."""
    style = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    configuration = {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {
            "json": {"()": f"{__name__}.{JsonFormatter.__name__}"},
            "text": {"format": "%(levelname)-8s %(message)s"},
        },
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": style}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            "plaintree": {"level": settings.log_level.upper()},
            "uvicorn": {"level": settings.log_level.upper()},
            "uvicorn.access": {"propagate": False},  # it quotes paths and queries; the route is logged instead
            "bs4": {"level": "ERROR"},  # an undecodable file is reported to its sender
            "python_multipart": {"level": "CRITICAL"},  # it quotes the bytes of a bad form
        },
    }
    logging.config.dictConfig(configuration)
    logging.captureWarnings(True)
