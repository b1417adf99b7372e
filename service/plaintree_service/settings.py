"""What an operator can set, through `PLAINTREE_*` environment variables."""

import re

import psutil
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from plaintree.table.limits import Limits

MB = 2**20


def _most_of_the_memory() -> int:
    return psutil.virtual_memory().total * 3 // 4 // MB


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PLAINTREE_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    database_url: str = Field(default="sqlite:///plaintree.db", repr=False)
    api_key: SecretStr | None = None

    max_file_mb: PositiveInt = Limits.file_bytes // MB
    max_json_mb: PositiveInt = 64
    max_model_mb: PositiveInt = 4096
    max_columns: PositiveInt = Limits.columns
    max_classes: PositiveInt = Limits.classes
    max_queued_fits: PositiveInt = 100
    max_fit_seconds: PositiveFloat = 4 * 3600
    max_fit_memory_mb: PositiveInt = Field(default_factory=_most_of_the_memory)
    max_fit_attempts: PositiveInt = 3
    max_request_seconds: PositiveFloat = 600
    max_request_memory_mb: PositiveInt = Field(default_factory=_most_of_the_memory)

    fit_processes: PositiveInt = 1
    request_processes: PositiveInt = 4
    lease_seconds: PositiveFloat = 20
    model_cache_mb: PositiveInt = 1024

    @field_validator("api_key")
    @classmethod
    def _fits_in_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and not re.fullmatch(r"[!-~]+", key.get_secret_value()):
            raise ValueError("use printable ASCII characters and no spaces")
        return key

    @property
    def limits(self) -> Limits:
        return Limits(file_bytes=self.max_file_mb * MB, columns=self.max_columns, classes=self.max_classes)
