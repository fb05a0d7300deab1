"""The client."""

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from codemode._util import steps, threads
from codemode._util.extras import require
from codemode._util.files import FileContent
from codemode._util.steps import Steps
from codemode.calls.pipeline import Approver, Middleware
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.limits import Limits
from codemode.registry.components import ComponentRegistry, shelf_of
from codemode.registry.lazy import is_small
from codemode.result import ExecutionResult, RunEvent
from codemode.runs.driver import OnOutput
from codemode.runs.host import Host, OnRun, Shared
from codemode.runs.options import Options, Tenant
from codemode.runs.reporting import reported
from codemode.runs.resuming import Claim, resume
from codemode.runs.retry import retrying
from codemode.runs.run import run_once
from codemode.runs.text import for_execute
from codemode.session import Session, open_session
from codemode.transport.connection import Connection

if TYPE_CHECKING:
    from crewai.tools import BaseTool as CrewAITool
    from langchain_core.tools import BaseTool as LangChainTool

    from codemode.sources.source import Source

ToolFilter = Iterable[str] | None


class Codemode:
    """Runs scripts in a sandbox, and serves their tool calls from a registry.

    It connects on first use, and may be shared by threads and event loops. This constructor gives an
    embedded executor; the `from_` constructors use the configured one where there is one.

    `middleware` wraps each tool call as `fn(call, proceed)`, the first outermost. `approver` is asked
    `fn(call) -> bool` about calls that need approval; without one, the run pauses. `on_run` gets a
    RunEvent for each run, step and resume, however it ends. All three may be async.
    """

    def __init__(
        self,
        registry: ComponentRegistry | None = None,
        *,
        approver: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        on_run: OnRun | None = None,
        _config: ClientConfig | None = None,
        _confined: bool = True,
    ) -> None:
        if not isinstance(registry, ComponentRegistry | None):
            raise InputError(f"registry must be a ComponentRegistry, not {type(registry).__name__}")
        if callable(middleware) or not all(map(callable, middleware := tuple(middleware or ()))):
            raise InputError("middleware must be a list of functions")
        for name, hook in (("approver", approver or None), ("on_run", on_run)):
            if not (hook is None or callable(hook)):
                raise InputError(f"{name} must be a function, not {type(hook).__name__}")
        self.registry = ComponentRegistry() if registry is None else registry
        self.config = _config or ClientConfig()
        self._approver = approver or None
        self._middleware = middleware
        self._on_run = on_run
        self._options = Options()
        embedded = not (_config and _config.executor_url and _confined)
        self._connection = Connection(self.config, embedded=embedded, confined=_confined)
        self._shared = Shared(self._connection, self.config)
        self._parent: Codemode | None = None
        self._sources: list[Source] = []
        weakref.finalize(self, self._connection.close)

    @classmethod
    def from_env(
        cls,
        registry: ComponentRegistry | None = None,
        *,
        approver: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        on_run: OnRun | None = None,
    ) -> Self:
        """Configured by the environment, ./.env and ./codemode.yaml; embedded where they give no URL."""
        return cls.from_client_config(ClientConfig(), registry, approver=approver, middleware=middleware, on_run=on_run)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] = "codemode.yaml",
        registry: ComponentRegistry | None = None,
        *,
        approver: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        on_run: OnRun | None = None,
    ) -> Self:
        """Like `from_env`, with this file and the .env beside it. An MCP client's JSON file gives only servers."""
        config = settings_in(Path(path))
        client = cls(registry, approver=approver, middleware=middleware, on_run=on_run, _config=config)
        return client._with_servers(Path(path))

    @classmethod
    def from_client_config(
        cls,
        config: ClientConfig,
        registry: ComponentRegistry | None = None,
        *,
        approver: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        on_run: OnRun | None = None,
    ) -> Self:
        """Like `from_env`, with settings that were made in code."""
        client = cls(registry, approver=approver, middleware=middleware, on_run=on_run, _config=config)
        return client._with_servers(config.config_file)

    def with_options(
        self,
        *,
        tenant: Tenant | None = None,
        context: Any = None,
        files: Mapping[str, FileContent] | None = None,
        limits: Limits | None = None,
    ) -> Self:
        """A view: a client that shares this one's executor, tools and store. Closing it leaves this one open.

        Args:
            tenant: Whose runs they are, or a function of a run's context that says so.
            context: For each run that is given none.
            files: For each run, and for a session's first step, beside those that it is given.
            limits: Bounds for each run. They only ever lower this client's.
        """
        view = copy.copy(self)
        view._parent = self
        view._options = self._options.refined(tenant, context, files, limits)
        return view

    def execute(self, code: str, execution_timeout: float | None = None, tool_filter: ToolFilter = None) -> str:
        """Run a script. Returns its value as JSON, else what it printed, or `ERROR: ` and what went wrong."""
        return for_execute(self.run(code, timeout=execution_timeout, tool_filter=tool_filter))

    async def execute_async(
        self, code: str, execution_timeout: float | None = None, tool_filter: ToolFilter = None
    ) -> str:
        """`execute`, without blocking the loop."""
        result = await self.run_async(code, timeout=execution_timeout, tool_filter=tool_filter)
        return for_execute(result) if is_small(result.value) else await threads.in_thread(lambda: for_execute(result))

    def run(
        self,
        code: str,
        *,
        timeout: float | None = None,
        tool_filter: ToolFilter = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        files: Mapping[str, FileContent] | None = None,
        env: Mapping[str, str] | None = None,
        libraries: Iterable[str] | None = None,
        correlation_id: str | None = None,
        on_output: OnOutput | None = None,
        id: str | None = None,
    ) -> ExecutionResult:
        """Run a script in a new process. A script that fails is a result, not an exception.

        Args:
            timeout: Seconds of wall time, tool calls included, up to the executor's ceiling.
            tool_filter: The names of the tools that it may see. None means all.
            inputs: Its global variables.
            context: What tools get from `current_context()`. It stays on the host.
            files: Put in its working directory. A str is the content, and a Path is read.
            env: Its environment variables.
            libraries: Packages to install for it, from those in `allowed_libraries`.
            correlation_id: Marks the run in the logs of both sides.
            on_output: Called with ("stdout" or "stderr", text) as it prints.
            id: Keeps the run in the store, so that it happens at most once, however often and wherever it is called.
        """
        options = {"timeout": timeout, "inputs": inputs, "files": files, "env": env, "correlation_id": correlation_id}
        running = _running(self, tool_filter, context, id, code, on_output, libraries=libraries, **options)
        return steps.run(running)

    async def run_async(
        self,
        code: str,
        *,
        timeout: float | None = None,
        tool_filter: ToolFilter = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        files: Mapping[str, FileContent] | None = None,
        env: Mapping[str, str] | None = None,
        libraries: Iterable[str] | None = None,
        correlation_id: str | None = None,
        on_output: OnOutput | None = None,
        id: str | None = None,
    ) -> ExecutionResult:
        """`run`, without blocking the loop. Async tools run on this loop. Cancelling the task ends the script."""
        options = {"timeout": timeout, "inputs": inputs, "files": files, "env": env, "correlation_id": correlation_id}
        running = _running(self, tool_filter, context, id, code, on_output, libraries=libraries, **options)
        return await steps.run_async(running)

    def session(
        self,
        *,
        tool_filter: ToolFilter = None,
        context: Any = None,
        libraries: Iterable[str] | None = None,
        id: str | None = None,
    ) -> Session:
        """A worker that keeps its variables and files from one run to the next.

        With an `id` the session is kept in the store, and any process can open it again, at any later time.
        """
        return open_session(host_of(self, tool_filter, context), libraries, id)

    def resume(
        self,
        continuation: bytes,
        *,
        approve: Iterable[str] = (),
        deny: Iterable[str] = (),
        context: Any = None,
        claim: Claim | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecutionResult:
        """Continue a run that awaits approval. A call whose id is in neither list stays pending.

        The ids are those of `pending` and `upcoming`. Each covers one call, with exactly the arguments shown.
        `claim(id) -> bool` decides, before anything runs, whether this is the one attempt that may go on.
        If this raises anything but a StoreError, no tool was called.
        """
        return steps.run(resume(host_of(self, None, context), continuation, approve, deny, claim, on_output))

    async def resume_async(
        self,
        continuation: bytes,
        *,
        approve: Iterable[str] = (),
        deny: Iterable[str] = (),
        context: Any = None,
        claim: Claim | None = None,
        on_output: OnOutput | None = None,
    ) -> ExecutionResult:
        """`resume`, without blocking the loop."""
        resuming = resume(host_of(self, None, context), continuation, approve, deny, claim, on_output)
        return await steps.run_async(resuming)

    def describe_tools(self, tool_filter: ToolFilter = None) -> str:
        """Python stubs of the visible tools, for a prompt. The same tools always give the same text."""
        from codemode.catalogue.stubs import render_stubs

        return render_stubs(self.registry.view.filtered(tool_filter).specs(), self.config.keep_frames)

    def as_crewai_tool(
        self,
        tool_filter: ToolFilter = None,
        *,
        name: str = "execute",
        context: Any = None,
        session: bool = False,
        timeout: float | None = None,
        on_result: Callable[[ExecutionResult], object] | None = None,
    ) -> "CrewAITool":
        """This client as one CrewAI tool, with the argument `code`. Its results are never cached.

        Args:
            context: What tools get from `current_context()`. A ContextVar is read at each call.
            session: Keep variables and files from call to call, apart for each context.
            timeout: Seconds for each script.
            on_result: Gets each whole result: its files and images, or the continuation of a pause.
        """
        require("crewai", "codemode.integrations.crewai")
        from codemode.integrations import crewai, runner

        return crewai.make_tool(runner.Runner(self, tool_filter, name, context, session, timeout, on_result))

    def as_langchain_tool(
        self,
        tool_filter: ToolFilter = None,
        *,
        name: str = "execute",
        context: Any = None,
        session: bool = False,
        timeout: float | None = None,
        on_result: Callable[[ExecutionResult], object] | None = None,
        claim: Claim | None = None,
    ) -> "LangChainTool":
        """This client as one LangChain tool, with the argument `code`. Files and images are its artifact.

        The options are those of `as_crewai_tool`. Without a `context`, each request gives its own, and sessions
        are kept by `thread_id`. In a graph with a checkpointer a pause is an interrupt; `claim` is as in `resume`.
        """
        require("langchain", "codemode.integrations.langchain")
        from codemode.integrations import langchain, runner

        return langchain.make_tool(runner.Runner(self, tool_filter, name, context, session, timeout, on_result), claim)

    def packages(self) -> dict[str, str]:
        """The packages that scripts can import without `libraries`: name to version."""
        return dict(sorted(retrying(self.config, self._connection.describe).packages.items()))

    async def packages_async(self) -> dict[str, str]:
        """`packages`, without blocking the loop."""
        return await threads.in_thread(self.packages)

    def health_check(self) -> bool:
        """Whether the executor is up and accepts this client."""
        return self._connection.is_serving()

    async def health_check_async(self) -> bool:
        """`health_check`, without blocking the loop."""
        return await threads.in_thread(self.health_check)

    def close(self) -> None:
        """End this client's runs and sessions, its embedded executor, and the MCP servers and APIs of its config."""
        if self._parent:
            return
        self._shared.close()
        sources, self._sources = self._sources, []
        for source in sources:
            source.release()

    async def close_async(self) -> None:
        """`close`, without blocking the loop."""
        await threads.in_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close_async()

    def _with_servers(self, path: Path) -> Self:
        if path.exists():
            from codemode.sources.configured import open_all

            self._sources = open_all(shelf_of(self.registry), path)
        return self


def _running(
    client: Codemode,
    tool_filter: ToolFilter,
    context: Any,
    id: str | None,
    code: str,
    on_output: OnOutput | None,
    **options: Any,
) -> Steps[ExecutionResult]:
    def running() -> Steps[ExecutionResult]:
        host.view = host.view.filtered(tool_filter)  # In here, so that `on_run` hears of a bad filter.
        if id is None:
            return (yield from run_once(host, code, on_output, **options))
        from codemode.runs.stored.runs import run_by_id

        return (yield from run_by_id(host, id, code, on_output, options))

    return reported(host := host_of(client, None, context), RunEvent(code), running())


def settings_in(path: Path) -> ClientConfig:
    """What `Codemode.from_config` is configured by."""
    from codemode.sources.blocks import is_client_file

    return ClientConfig() if is_client_file(path, ClientConfig.sections()) else ClientConfig.from_file(path)


def host_of(client: Codemode, tool_filter: ToolFilter = None, context: Any = None) -> Host:
    """What the client brings to one run. This is how the layers above reach the layers below."""
    view = client.registry.view.filtered(tool_filter)
    options = client._options
    context = options.context if context is None else context
    hooks = client._middleware, client._approver
    return Host(client.config, client._shared, view, *hooks, context, client, options, client._on_run)


def derive(
    client: Codemode, *, registry: ComponentRegistry | None = None, approver: Approver | None = None
) -> Codemode:
    """A client on the same executor, with other tools or another approver. Closing it leaves the parent open."""
    derived = client.with_options()
    derived.registry = client.registry if registry is None else registry
    derived._approver = approver or client._approver
    return derived


def client_like(model: Codemode | None, config: ClientConfig, *, confined: bool = True) -> Codemode:
    """A client with an executor of its own, and another's tools, hooks and options."""
    client = Codemode(model.registry if model else None, _config=config, _confined=confined)
    if model:
        client._approver, client._middleware = model._approver, model._middleware
        client._on_run, client._options = model._on_run, model._options
    return client


def describe(client: Codemode, tool_filter: ToolFilter = None, *, session: bool = False, opening: str = "") -> str:
    """What a model needs to know to write a script for this client."""
    from codemode.catalogue.prompt import instructions

    view = client.registry.view.filtered(tool_filter)
    return instructions(view, client.config, client._connection, session=session, opening=opening)
