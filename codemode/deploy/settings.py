"""The `docker` section of codemode.yaml."""

from collections.abc import Collection, Mapping
from ipaddress import IPv4Address
from typing import Annotated, ClassVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import Field, IPvAnyAddress, field_validator

from codemode.errors import ConfigError
from executor_sidecar.settings.executor import MIB
from executor_sidecar.settings.loading import Location, Names, Settings, SettingsConfig

ImageName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:/@-]*$", max_length=512)]


class DockerSettings(Settings):
    """What goes into the image, and what the container may use. The executor's own settings lie elsewhere."""

    model_config = SettingsConfig(env_prefix="CODEMODE_DOCKER_")
    error_type: ClassVar[type[Exception]] = ConfigError

    image: ImageName = "codemode-executor"
    base_image: ImageName = "python:3.12-slim"
    packages: Names = []  # noqa: RUF012
    data: bool = False
    node: bool = False

    name: str = Field(default="codemode-executor", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]+$", max_length=128)
    publish_host: IPvAnyAddress = IPv4Address("127.0.0.1")
    memory_bytes: int = Field(default=8192 * MIB, ge=256 * MIB)
    tmpfs_bytes: int = Field(default=1536 * MIB, ge=MIB)
    cpus: float = Field(default=2, ge=0)
    pids: int = Field(default=4096, ge=64)
    runtime: str | None = None
    seccomp_profile_file: Location | None = None
    compose_replicas: int = Field(default=1, ge=1, le=64)

    @classmethod
    def sections(cls) -> Mapping[str | None, Collection[str]]:
        return {"docker": cls.model_fields.keys()}

    @field_validator("cpus")
    @classmethod
    def _check_cpus(cls, cpus: float) -> float:
        if 0 < cpus < 0.01:
            raise ValueError("Docker's smallest share is 0.01; 0 means no limit")
        return cpus

    @field_validator("packages")
    @classmethod
    def _check_packages(cls, packages: list[str]) -> list[str]:
        """Each comes back as one word, which no shell or installer takes for a path or an option."""
        return [_plain_requirement(package) for package in packages]


def _plain_requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url or requirement.marker or requirement.name.endswith((".whl", ".gz")):
        raise ValueError(f"{text!r} isn't a package: give a name and maybe a version, as in 'pyyaml>=6'")
    return str(requirement)
