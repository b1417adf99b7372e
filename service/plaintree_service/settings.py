"""What an operator can set, through `PLAINTREE_*` environment variables."""

import re
from importlib.util import find_spec
from ipaddress import ip_network
from pathlib import Path
from typing import Literal

import psutil
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from plaintree.table.limits import Limits

MB = 2**20
# Under cgroups 2 and 1. psutil reports the host's memory, whatever a container may use.
_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def _default_memory_limit_mb() -> int:
    stated = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, stated))]) * 3 // 4 // MB


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PLAINTREE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    database_url: str = Field(default="sqlite:///plaintree.db", repr=False)
    api_key: SecretStr | None = None
    dask_scheduler: str | None = None

    root_path: str = ""
    trusted_proxies: str = ""
    keep_alive_seconds: PositiveInt = 75  # longer than clients and proxies keep a connection, so that they close first

    max_file_mb: PositiveInt = Limits.file_bytes // MB
    max_json_mb: PositiveInt = 64
    max_model_mb: PositiveInt = 4096
    max_in_flight_mb: PositiveInt = 1024
    max_stall_seconds: PositiveFloat = 30
    max_columns: PositiveInt = Limits.columns
    max_classes: PositiveInt = Limits.classes
    max_queued_fits: PositiveInt = 100
    max_fit_seconds: PositiveFloat = 4 * 3600
    max_fit_memory_mb: PositiveInt = Field(default_factory=_default_memory_limit_mb)
    max_fit_attempts: PositiveInt = 3
    max_request_seconds: PositiveFloat = 600
    max_request_memory_mb: PositiveInt = Field(default_factory=_default_memory_limit_mb)

    fit_processes: PositiveInt = 1
    request_processes: PositiveInt = 4
    keep_warm: bool = False
    lease_seconds: PositiveFloat = 20
    model_cache_mb: PositiveInt = 1024
    log_buffer_mb: PositiveInt = 128
    drain_seconds: NonNegativeFloat = 0

    log_format: Literal["json", "text"] | None = None
    log_level: Literal["info", "warning", "error"] = "info"

    @field_validator("api_key")
    @classmethod
    def _check_api_key(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("use printable ASCII characters and no spaces")
        return key

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, path: str) -> str:
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*/?", path, re.ASCII):
            raise ValueError("write it like /plaintree, in letters, digits and `-._~`")
        return path.rstrip("/")

    @field_validator("trusted_proxies")
    @classmethod
    def _check_proxies(cls, proxies: str) -> str:
        if proxies not in ("", "*"):
            for proxy in proxies.split(","):
                ip_network(proxy.strip())  # uvicorn would take a mistyped one for a name that never matches
        return proxies

    @field_validator("dask_scheduler")
    @classmethod
    def _check_scheduler(cls, address: str | None) -> str | None:
        if address and not re.fullmatch(r"((tcp|tls)://)?[^\s/]+:\d{1,5}", address):
            raise ValueError("write it like tcp://scheduler:8786")
        if address and not find_spec("distributed"):
            raise ValueError("Dask is not installed; install Plaintree with its extra, as plaintree[dask]")
        return address

    @property
    def limits(self) -> Limits:
        return Limits(file_bytes=self.max_file_mb * MB, columns=self.max_columns, classes=self.max_classes)
