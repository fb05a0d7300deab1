"""The executor's settings. The host reads them too, to start an embedded executor."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from executor_sidecar.settings.loading import ApiKey, Location, Names, Settings

MIB = 1 << 20

# None of these can work in the sandbox. Rejecting them early tells a model what to do instead.
_BLOCKED_IMPORTS = """
    aiohttp ftplib http.client http.server httpx imaplib paramiko poplib pty requests smtplib socket
    socketserver subprocess telnetlib urllib.request urllib3 webbrowser xmlrpc
"""
_BLOCKED_CALLS = """
    asyncio.create_subprocess_* asyncio.open_connection asyncio.start_server os.exec* os.fork* os.popen
    os.posix_spawn* os.spawn* os.system
"""

LogLevel = Annotated[
    Literal["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"], BeforeValidator(lambda name: str(name).upper())
]


class SharedSettings(Settings):
    """The top level of codemode.yaml. Where the two sides' limits differ, the lower applies."""

    log_level: LogLevel = "INFO"
    tls_enabled: bool = False
    tls_ca_file: Location | None = None
    max_code_length: int = Field(default=MIB, gt=0, le=16 * MIB)
    max_output_bytes: PositiveInt = MIB
    max_value_bytes: PositiveInt = 64 * MIB
    max_files_bytes: PositiveInt = 256 * MIB
    max_file_count: PositiveInt = 10_000
    max_tool_calls: PositiveInt = 100_000

    @classmethod
    def sections(cls) -> Mapping[str | None, Collection[str]]:
        return {None: SharedSettings.model_fields.keys()}


class ExecutorSettings(SharedSettings):
    """The `executor` section."""

    sidecar_host: str = "127.0.0.1"
    sidecar_port: int = Field(default=8001, ge=0, le=65535)
    sidecar_socket: str | None = None
    api_key: ApiKey | None = None
    previous_api_key: ApiKey | None = None
    tls_cert_file: Location | None = None
    tls_key_file: Location | None = None
    tls_require_client_auth: bool = False
    single_tenant: bool = False

    code_timeout: PositiveFloat = 30
    max_timeout: PositiveFloat = 600
    max_approval_wait: PositiveFloat = 3600
    max_memory_bytes: int = Field(default=1024 * MIB, ge=16 * MIB)
    max_disk_bytes: PositiveInt = 768 * MIB

    blocked_imports: Names = _BLOCKED_IMPORTS.split()
    allowed_imports: Names | None = None
    blocked_calls: Names = _BLOCKED_CALLS.split()

    max_concurrent_runs: PositiveInt | None = None
    max_queued_runs: NonNegativeInt = 256
    queue_timeout: PositiveFloat = 30
    max_sessions: NonNegativeInt | None = None
    session_idle_timeout: PositiveFloat = 900
    warm_workers: int = Field(default=3, ge=1, le=64)

    work_dir: Location | None = None
    library_cache_dir: Location | None = None
    max_library_cache_bytes: PositiveInt = 2048 * MIB

    @classmethod
    def sections(cls) -> Mapping[str | None, Collection[str]]:
        own = ExecutorSettings.model_fields.keys() - SharedSettings.model_fields.keys()
        return {**super().sections(), "executor": own}
