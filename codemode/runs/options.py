"""What a view adds to the runs of its client: whose they are, their defaults, and their bounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from codemode._util import steps
from codemode._util.files import FileContent
from codemode._util.text import is_unicode
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.limits import UNLIMITED, Limits
from executor_sidecar.wire import messages

Tenant = str | Callable[[Any], str]
_MAX_TENANT_LENGTH = 200
_EXECUTORS_OWN = {
    name: ClientConfig.model_fields[name].default for name in ("max_memory_bytes", "max_disk_bytes", "max_timeout")
}


@dataclass(frozen=True, slots=True)
class Options:
    """The arguments of `with_options`, merged with those of the view's parents."""

    tenant: Tenant | None = None
    context: Any = None
    files: Mapping[str, FileContent] = field(default_factory=dict)
    limits: Limits = UNLIMITED

    def refined(
        self, tenant: Tenant | None, context: Any, files: Mapping[str, FileContent] | None, limits: Limits | None
    ) -> "Options":
        """The options of a view of this one. Raises InputError."""
        if callable(tenant):
            if steps.is_async(tenant):
                raise InputError("tenant can't be an async function; await the name, and pass it as a string")
        elif tenant is not None:
            _check_tenant(tenant, "tenant is")
        if not isinstance(limits, Limits | None):
            raise InputError(f"limits must be a codemode.Limits, not {type(limits).__name__}")
        return Options(
            self.tenant if tenant is None else tenant,
            self.context if context is None else context,
            self.with_files(files),
            self.limits.within(limits or UNLIMITED),
        )

    def with_files(self, files: Mapping[str, FileContent] | None) -> Mapping[str, FileContent]:
        """The default files, and these over them."""
        if not isinstance(files, Mapping | None):
            raise InputError(f"files must be a mapping from names to values, not {type(files).__name__}")
        return {**self.files, **files} if files else self.files

    def tenant_of(self, context: Any) -> str | None:
        """Whose run it is. A function that can't tell fails the run, which would otherwise escape its bounds."""
        if not callable(self.tenant):
            return self.tenant
        try:
            tenant = self.tenant(context)
        except Exception as error:
            given = "no context" if context is None else f"a context of type {type(context).__name__}"
            raise InputError(f"the tenant function raised {error!r} for a run with {given}") from error
        return _check_tenant(tenant, "the tenant function gave")


def bounds(config: ClientConfig, limits: Limits) -> messages.Limits:
    """What the executor is asked to hold a run to: the lower of the client's settings and the view's limits."""
    asked: dict[str, Any] = {
        "max_output_bytes": config.max_output_bytes,
        "max_value_bytes": config.max_value_bytes,
        "max_files_bytes": config.max_files_bytes,
        "max_file_count": config.max_file_count,
        "max_tool_calls": config.max_tool_calls,
    }
    # Settings at their defaults aren't sent: they would lower an executor that allows more, and an old one refuses.
    asked |= {name: value for name, default in _EXECUTORS_OWN.items() if (value := getattr(config, name)) != default}
    if limits is not UNLIMITED:
        asked |= {name: min(value, asked.get(name, value)) for name, value in limits.as_dict().items()}
        asked.pop("max_concurrent_calls", None)  # The host keeps this one itself.
    return messages.Limits(**asked)


def _check_tenant(tenant: object, subject: str) -> str:
    if not (isinstance(tenant, str) and 0 < len(tenant) <= _MAX_TENANT_LENGTH and is_unicode(tenant)):
        raise InputError(f"{subject} {tenant!r:.80}; a tenant is text of 1 to {_MAX_TENANT_LENGTH} characters")
    return str.__str__(tenant)
