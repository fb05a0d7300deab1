"""CrewAI's former CodeInterpreterTool, on the sandbox."""

import re
import threading
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, PrivateAttr, StrictBool, model_validator
from pydantic.json_schema import SkipJsonSchema

from codemode._util import threads
from codemode.agents import clients, prompts, running
from codemode.agents.directory import add_note
from codemode.client import Codemode, client_like
from codemode.config import ClientConfig
from codemode.errors import ConfigError, InputError, LibraryError

try:
    from crewai.tools import BaseTool
except ModuleNotFoundError as error:
    if error.name != "crewai":
        raise
    raise ImportError("CodeInterpreterTool needs CrewAI: install codemode with its `crewai` extra") from None

DEFAULT_LIBRARIES = """
    beautifulsoup4 duckdb lxml matplotlib networkx numpy openpyxl pandas pillow plotly polars pyarrow pypdf
    python-dateutil pytz pyyaml scikit-learn scipy seaborn statsmodels sympy tabulate xlsxwriter
""".split()  # noqa: SIM905
_SUBMODULE = re.compile(rf"(?<![\w.-])({'|'.join(DEFAULT_LIBRARIES)}|sklearn|PIL|dateutil)(\.\w+)+")
_NO_LIBRARY = ("none", "null", "n/a")


def _as_list(names: object) -> object:
    """Models send one string, null, "none" or "matplotlib.pyplot" as readily as a list of packages."""
    if isinstance(names, str):  # Commas are split later, where versions are understood.
        names = [re.sub(r"""^\[(.*)\]$""", r"\1", re.sub("['\"]", "", names).strip(), flags=re.DOTALL)]
    if not isinstance(names, list | tuple):
        return [] if names is None else names
    return [_SUBMODULE.sub(r"\1", str(name)) for name in names if str(name).strip().lower() not in _NO_LIBRARY]


def _split(names: object) -> object:
    return names.replace(",", " ").split() if isinstance(names, str) else names


def _never_cache(arguments: Any = None, result: Any = None) -> bool:
    """A script has effects, and reads what may have changed."""
    return False


class CodeInterpreterSchema(BaseModel):
    code: str = Field(description="The Python script to run. Print what you want to see.")
    libraries_used: Annotated[list[str], BeforeValidator(_as_list)] = Field(
        default_factory=list, description='The packages that the script imports, such as ["pandas", "pyyaml"].'
    )

    @model_validator(mode="before")
    @classmethod
    def _allow_default_code(cls, arguments: Any) -> Any:
        """A model is told that `code` is required, but a caller may rely on the tool's own."""
        return {**arguments, "code": arguments.get("code") or ""} if isinstance(arguments, dict) else arguments


class CodeInterpreterTool(BaseTool):
    """A CrewAI tool that runs Python in the sandbox, and returns the output or the error as a string.

    Args:
        code: What runs when a call gives no code.
        user_dockerfile_path: A Dockerfile, or its directory. Scripts then run in a hardened container on its image.
        user_docker_base_url: The Docker daemon for that container, which may be remote.
        unsafe_mode: Run without the sandbox, in a separate process on this machine.
        working_directory: Copied in before a script, and its new and changed files copied back.
        allowed_libraries: What `libraries_used` may install, in place of the default list; "*" for any.
        codemode: The client to run on, whose tools scripts can call.
        **kwargs: The fields of CrewAI's BaseTool.
    """

    name: str = "Code Interpreter"
    description: str = "Run a Python script."
    args_schema: type[BaseModel] = CodeInterpreterSchema

    code: str | None = None
    user_dockerfile_path: str | Path | None = None
    user_docker_base_url: str | None = None
    unsafe_mode: StrictBool = False
    working_directory: str | Path | None = None
    allowed_libraries: Annotated[list[str] | None, BeforeValidator(_split)] = None
    codemode: SkipJsonSchema[Codemode | None] = Field(default=None, exclude=True)

    _unconfined: Codemode | None = PrivateAttr(None)
    _container: Any = PrivateAttr(None)
    _starting: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(
        self,
        code: str | None = None,
        user_dockerfile_path: str | Path | None = None,
        user_docker_base_url: str | None = None,
        unsafe_mode: bool = False,
        working_directory: str | Path | None = None,
        allowed_libraries: list[str] | str | None = None,
        **kwargs: Any,
    ) -> None:
        own: dict[str, Any] = {
            "code": code,
            "user_dockerfile_path": user_dockerfile_path,
            "user_docker_base_url": user_docker_base_url,
            "unsafe_mode": unsafe_mode,
            "working_directory": working_directory,
            "allowed_libraries": allowed_libraries,
        }
        super().__init__(**own, **{"cache_function": _never_cache, **kwargs})
        if unknown := sorted(kwargs.keys() - {*type(self).model_fields, *type(self).model_computed_fields}):
            warnings.warn(f"CodeInterpreterTool has no use for {', '.join(unknown)}", stacklevel=2)
        if self.working_directory == "":  # As from an unset variable. Path would take it for the current directory.
            raise ConfigError('working_directory is empty; give a path, such as ".", or None')
        if self.unsafe_mode and self._uses_docker:
            raise ConfigError("unsafe_mode runs code on this machine, so it can't go with a Dockerfile or a daemon")
        if self.user_dockerfile_path and not Path(self.user_dockerfile_path).exists():
            raise ConfigError(f"user_dockerfile_path: {self.user_dockerfile_path} doesn't exist")
        if self.unsafe_mode:
            clients.warn_unconfined("unsafe_mode=True", stacklevel=2)
        if "description" not in kwargs:
            self.description = self._describe()
            self._generate_description()  # Older releases of CrewAI add the name and the arguments here.

    def close(self) -> None:
        """Remove the tool's container, or end its unconfined executor. The end of the process does so too."""
        with self._starting:
            for opened in filter(None, (self._container, self._unconfined)):
                opened.close()
            self._container = self._unconfined = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run(self, code: str | None = None, libraries_used: list[str] | str | None = None) -> str:
        if not (code := code or self.code):
            return "ERROR: there is no code to run; give a Python script as `code`"
        client = self._client()
        allowed = self._allowed(client)
        try:
            result = running.run_script(
                client, code, directory=self.working_directory, libraries=libraries_used, allowed_libraries=allowed
            )
        except (InputError, LibraryError) as error:
            return f"ERROR: {error}"
        if result.files and self.working_directory is None:
            add_note(result, prompts.listed("Files that were not kept, as the tool has no directory", result.files))
            result.files = {}
        return result.text if result.success else f"ERROR: {result.text}"

    async def _arun(self, code: str | None = None, libraries_used: list[str] | str | None = None) -> str:
        return await threads.in_thread(partial(self._run, code, libraries_used))

    @property
    def _uses_docker(self) -> bool:
        return bool(self.user_dockerfile_path or self.user_docker_base_url)

    def _client(self) -> Codemode:
        with self._starting:
            if self._uses_docker:
                from codemode.agents.container import OwnContainer

                self._container = self._container or OwnContainer(
                    self.user_dockerfile_path, self.user_docker_base_url, self.codemode
                )
                client: Codemode = self._container.client
                return client
            if self.unsafe_mode is True:
                clients.warn_unconfined("unsafe_mode=True", stacklevel=4)
                self._unconfined = self._unconfined or clients.unconfined_client(self.codemode)
                return self._unconfined
        return self.codemode or clients.shared_client()

    def _allowed(self, client: Codemode) -> list[str]:
        choices = (self.allowed_libraries, running.configured_libraries(client), DEFAULT_LIBRARIES)
        return next(choice for choice in choices if choice is not None)

    def _describe(self) -> str:
        if self._uses_docker or self.unsafe_mode:  # Describing a client starts nothing, if it is an embedded one.
            config = self.codemode.config if self.codemode else ClientConfig()
            local = config.model_copy(update={"executor_url": None, "require_remote": False})
            client = client_like(self.codemode, local)
        else:
            client = self.codemode or clients.shared_client()
        allowed = self._allowed(client)
        choice = "any" if "*" in allowed else ", ".join(allowed)
        return prompts.paragraphs(
            prompts.surroundings(
                client,
                confined=not self.unsafe_mode,
                keeps_files=self.working_directory is not None,
                knows_packages=not self._uses_docker,
            ),
            f"Packages named in `libraries_used` are installed first. You may name: {choice}." if choice else "",
        )
