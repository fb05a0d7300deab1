"""The client's settings. docs/configuration.md describes each."""

from collections.abc import Collection, Mapping
from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr, field_validator, model_validator

from codemode._util.addresses import Address
from codemode.errors import ConfigError
from executor_sidecar.settings.executor import MIB, ExecutorSettings
from executor_sidecar.settings.loading import ApiKey, Location, Names


class ClientConfig(ExecutorSettings):
    """The `client` section, and the `executor` section for an embedded executor.

    What isn't given as an argument comes from the environment, .env and codemode.yaml.
    """

    error_type: ClassVar[type[Exception]] = ConfigError

    executor_url: str | None = None
    executor_api_key: ApiKey | None = None
    executor_timeout: PositiveFloat = 30
    require_remote: bool = False
    tls_client_cert_file: Location | None = None
    tls_client_key_file: Location | None = None

    retry_enabled: bool = True
    retry_max_attempts: PositiveInt = 5
    retry_backoff_base_ms: NonNegativeInt = 100
    retry_backoff_max_ms: NonNegativeInt = 2000

    max_concurrent_calls: PositiveInt = 64
    max_overdue_calls: PositiveInt = 128
    max_value_items: PositiveInt = 5_000_000
    keep_frames: bool = False
    max_text_length: PositiveInt = 16_000
    show_samples: bool = True
    max_look_ahead: Annotated[float, Field(ge=0, le=3600)] = 5
    max_journal_bytes: PositiveInt = 128 * MIB
    continuation_secret: SecretStr | None = None
    previous_continuation_secret: SecretStr | None = None

    store_url: SecretStr | None = None
    store_timeout: PositiveFloat = 10
    store_turn_timeout: PositiveFloat = 20
    max_catch_up_time: PositiveFloat = 120

    max_stub_length: NonNegativeInt = 12_000
    max_description_length: Annotated[int, Field(ge=1000)] | None = None
    embedding_model: str | None = None

    allowed_libraries: Names = []  # noqa: RUF012
    wheel_cache_dir: Location | None = None

    @classmethod
    def sections(cls) -> Mapping[str | None, Collection[str]]:
        """The sections of codemode.yaml that are read, and the settings that each may hold."""
        own = ClientConfig.model_fields.keys() - ExecutorSettings.model_fields.keys()
        return {**super().sections(), "client": own}

    @field_validator("executor_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            Address.parse(url := url.strip())
        return url

    @model_validator(mode="after")
    def _check_certificate(self) -> Self:
        if bool(self.tls_client_cert_file) != bool(self.tls_client_key_file):
            raise ValueError("tls_client_cert_file and tls_client_key_file must be set together")
        return self
