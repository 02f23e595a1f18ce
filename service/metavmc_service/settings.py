"""What the environment says to the API and the workers."""

import ipaddress
import logging
from typing import Annotated

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from metavmc.errors import InvalidInputError
from metavmc.spec.base import describe_errors


class Settings(BaseSettings):
    """Each field is set by `METAVMC_` and its name in capitals."""

    model_config = SettingsConfigDict(env_prefix="METAVMC_", env_ignore_empty=True, allow_inf_nan=False)

    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    token: SecretStr | None = None
    allowed_hosts: Annotated[list[str], NoDecode] = []
    max_body_mb: Annotated[float, Field(gt=0)] = 256
    threads: Annotated[int, Field(ge=1)] | None = None
    lease_seconds: Annotated[float, Field(ge=1)] = 15
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 5
    grace_seconds: Annotated[float, Field(gt=0)] = 8
    max_attempts: Annotated[int, Field(ge=1)] = 3
    log_level: Annotated[str, Field(pattern=r"(?i)^(debug|info|warning|error)$")] = "info"

    @field_validator("allowed_hosts", mode="before")
    @classmethod
    def _split(cls, hosts: object) -> object:
        return hosts.lower().replace(",", " ").split() if isinstance(hosts, str) else hosts


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = [fault | {"loc": [f"METAVMC_{fault['loc'][0]}".upper()]} for fault in error.errors()]
        raise InvalidInputError(describe_errors(faults)) from None


def configure_logging(settings: Settings) -> None:
    """Libraries stay at warnings, because their debug output shows URLs and values."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    for package in ("metavmc_service", "metavmc_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
