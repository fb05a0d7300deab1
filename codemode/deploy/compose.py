"""The variables that docker/docker-compose.yml needs from codemode.yaml.

Their names are no setting's, so they never override a later edit. The executor's own settings aren't among
them: Compose's first step reads those from codemode.yaml itself.
"""

import secrets
from pathlib import Path

from codemode.deploy import hardening, images
from codemode.deploy.settings import DockerSettings
from codemode.errors import ConfigError
from codemode.project import envfile
from executor_sidecar.settings.executor import ExecutorSettings

_PREFIX = "CODEMODE_COMPOSE_"


def variables(docker: DockerSettings, executor: ExecutorSettings) -> dict[str, str]:
    """The values that the Compose file reads from its environment."""
    values = {
        "PROJECT_DIR": docker.config_file.parent.as_posix(),
        "CONFIG": docker.config_file.name,
        "IMAGE": docker.image,
        "BASE_IMAGE": docker.base_image,
        "PACKAGES": " ".join(images.packages(docker)),
        "NODE": str(docker.node).lower(),
        "PUBLISH": _published(docker, executor.sidecar_port),
        "REPLICAS": docker.compose_replicas,
        "MEMORY_BYTES": docker.memory_bytes,
        "TMPFS_BYTES": docker.tmpfs_bytes,
        "CPUS": f"{docker.cpus:g}",
        "HELPER_CPUS": 1 if docker.cpus else 0,
        "STOP_SECONDS": hardening.stop_seconds(executor),
        "RUNTIME": docker.runtime or "",
        "SECCOMP": f"seccomp={docker.seccomp_profile_file}" if docker.seccomp_profile_file else "",
    }
    return {_PREFIX + name: str(value) for name, value in values.items()}


def write_env(path: Path, docker: DockerSettings, executor: ExecutorSettings) -> bool:
    """Update an env file. Returns True if it was given a new API key, since the executor had no way to authenticate."""
    values = variables(docker, executor)
    needs_key = not (executor.api_key or executor.tls_require_client_auth or envfile.read(path).get("CODEMODE_API_KEY"))
    if needs_key:
        values |= dict.fromkeys(("CODEMODE_API_KEY", "CODEMODE_EXECUTOR_API_KEY"), secrets.token_urlsafe(32))
    envfile.update(path, values)
    return needs_key


def _published(docker: DockerSettings, first: int) -> str:
    """Replicas take consecutive ports. With port 0, Docker chooses."""
    host = f"[{docker.publish_host}]" if docker.publish_host.version == 6 else docker.publish_host
    last = first + docker.compose_replicas - 1
    if last > 65535:
        raise ConfigError(f"{docker.compose_replicas} replicas don't fit from port {first} on; lower sidecar_port")
    return f"{host}:{first}-{last}" if first and last > first else f"{host}:{first or ''}"
