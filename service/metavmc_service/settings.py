"""What the environment says to the API and the workers."""

import ipaddress
import logging
import os
import re
import sys
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from metavmc import cgroups
from metavmc.errors import InvalidInputError
from metavmc.spec.base import describe_settings
from metavmc.spec.limits import limits
from metavmc_service.logs import LineFormatter, log_uncaught_errors

NAMED_TOKEN_PREFIX = "mvmc_"
_BROKER_URL = re.compile(r"rediss?://([^/?#;\[\]]*@)?(\[[\w:.%]+\]|[\w.-]*)(:[0-9]*)?([/?][^@#;]*)?")


class Settings(BaseSettings):
    """Each field is set by `METAVMC_` and its name in capitals."""

    model_config = SettingsConfigDict(env_prefix="METAVMC_", env_ignore_empty=True, allow_inf_nan=False)

    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    token: SecretStr | None = None
    allowed_hosts: Annotated[list[str], NoDecode] = []
    max_body_mb: Annotated[float, Field(gt=0)] = 256
    max_read_memory_gb: Annotated[float, Field(ge=0.5, le=2**20)] = 8
    max_read_seconds: Annotated[int, Field(ge=1, le=10**6)] = 120
    max_queued_jobs: Annotated[int, Field(ge=1)] = 100_000
    max_requests_per_minute: Annotated[int, Field(ge=1)] = 60_000
    keep_days: Annotated[float, Field(gt=0)] | None = None
    threads: Annotated[int, Field(ge=1)] | None = None
    lease_seconds: Annotated[float, Field(ge=1)] = 15
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 5
    grace_seconds: Annotated[float, Field(gt=0)] = 8
    turn_seconds: Annotated[float, Field(gt=0)] = 3
    broker_visibility_seconds: Annotated[float, Field(ge=1)] = 3600
    max_attempts: Annotated[int, Field(ge=1)] = 3
    log_level: Annotated[str, Field(pattern=r"(?i)^(debug|info|warning|error)$")] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split(cls, hosts: object) -> object:
        if not isinstance(hosts, str):
            return hosts
        # People also give a host with its port, or as a URL.
        given = hosts.replace(",", " ").split()
        return [urlsplit(host if "//" in host else f"//{host}").hostname or host for host in given]

    @field_validator("max_read_memory_gb")
    @classmethod
    def _within_container(cls, gb: float) -> float:
        """A reading process needs the field's minimum to start."""
        return min(gb, max(0.5, cgroups.memory_limit() / 2**30))

    @field_validator("broker_url")
    @classmethod
    def _check_broker(cls, url: SecretStr | None) -> SecretStr | None:
        """A password with a bare / ? or # would pass for the port, and so reach error messages.

        After a ; Kombu would read a second URL, and a # would hide the options that turn on its checks.
        """
        if url and not _BROKER_URL.fullmatch(url.get_secret_value()):
            raise ValueError(
                "must look like redis://:password@host:6379/0 or rediss://..., "
                "with special characters percent-encoded"
            )
        return url

    @property
    def postgres_url(self) -> str | None:
        return self.database_url.get_secret_value() if self.database_url else None

    def secrets(self) -> list[str]:
        urls = [url.get_secret_value() for url in (self.database_url, self.broker_url) if url]
        passwords = [found[1] for url in urls if (found := re.search(r"(?://[^:]*:)(.*)@", url))]
        token = self.token.get_secret_value() if self.token else ""
        return [token, os.environ.get("PGPASSWORD", ""), *passwords, *map(unquote, passwords)]


def load_settings() -> Settings:
    limits()  # A wrong limit stops the start, rather than the first request.
    try:
        return Settings()
    except ValidationError as error:
        raise InvalidInputError(describe_settings(error)) from None


def configure_logging(settings: Settings) -> None:
    """Libraries stay at warnings, because their debug output shows URLs and values."""
    as_json = settings.log_format == "json" or (settings.log_format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(LineFormatter(as_json, settings.secrets(), NAMED_TOKEN_PREFIX))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    log_uncaught_errors()
    for package in ("metavmc_service", "metavmc_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
