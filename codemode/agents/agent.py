"""An agent that writes, reads and runs code."""

import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Self

from codemode._util import source, threads
from codemode._util.files import FileContent
from codemode._util.text import shorten
from codemode.agents import clients, prompts, running, solving
from codemode.agents.directory import PLACEHOLDER, copy_back, copy_in
from codemode.agents.model import Messages, Model, ModelFunction
from codemode.agents.settings import CodeConfig
from codemode.agents.solving import Attempt, Solution
from codemode.agents.verifying import Tests, run_with_tests
from codemode.client import Codemode, host_of
from codemode.errors import ConfigError, InputError
from codemode.record.request import build_request
from codemode.result import ExecutionResult, ScriptError, Status
from executor_sidecar.wire.messages import Language

_ENGINES: dict[str, Language] = {"python": "PYTHON", "javascript": "JAVASCRIPT"}


class CodeAgent:
    """Writes and reads code with a language model, and runs it in the sandbox.

    Args:
        name: What the model is told that it is called.
        llm: A model's name on an OpenAI-compatible endpoint, or a function from messages to text, sync or async.
            The default is OPENAI_MODEL_NAME, else "gpt-4o-mini". `model` is another name for it.
        code: How code is run; a dict of CodeConfig's fields will do.
        instructions: Added to every system prompt.
        base_url: The endpoint, in place of OPENAI_BASE_URL.
        api_key: Its key, in place of OPENAI_API_KEY.
        codemode: The client to run code on, whose tools Python scripts can call.
        verbose: Say on stderr what the agent is doing.

    The methods that ask the model pass further keyword arguments, such as `temperature`, on to it.
    """

    def __init__(
        self,
        name: str = "CodeAgent",
        llm: str | ModelFunction | None = None,
        code: CodeConfig | Mapping[str, Any] | bool | None = None,
        instructions: str | None = None,
        *,
        model: str | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        codemode: Codemode | None = None,
        verbose: bool = False,
    ) -> None:
        if llm and model:
            raise ConfigError("llm and model are the same setting; give one")
        if not isinstance(code, CodeConfig | Mapping | bool | None):
            raise ConfigError(f"code must be a CodeConfig, not {type(code).__name__}")
        self.name = name
        self.instructions = instructions
        self.verbose = verbose
        code = CodeConfig.from_dict(code) if isinstance(code, Mapping) else code
        self.config = code if isinstance(code, CodeConfig) else CodeConfig()
        self._model = Model(llm or model, base_url, api_key)
        self._codemode = codemode
        self._unconfined: Codemode | None = None
        self._lock = threading.Lock()
        if self.config.sandbox is False:
            clients.warn_unconfined("sandbox=False", stacklevel=2)

    @property
    def llm(self) -> str | ModelFunction:
        """The model's name, or the function that stands for it."""
        return self._model.llm

    def generate(self, prompt: str, language: str = "python", **options: Any) -> str:
        """Write code from a description. Returns the bare code."""
        messages = self._opening(prompts.GENERATE, language, _text("prompt", prompt))
        return self._write(messages, language, "", options)

    def refactor(self, code: str, instructions: str = "", language: str = "python", **options: Any) -> str:
        """Returns the bare code, made clearer or changed as `instructions` say."""
        messages = self._opening(prompts.REFACTOR, language, _shown(code, language), instructions)
        return self._write(messages, language, code, options)

    def fix(self, code: str, error: str = "", language: str = "python", **options: Any) -> str:
        """Returns the bare code, mended. `error` is a traceback or a description of the fault."""
        fault = f"What goes wrong:\n{error}" if error else ""
        messages = self._opening(prompts.FIX, language, _shown(code, language), fault)
        return self._write(messages, language, code, options)

    def review(self, code: str, language: str = "python", **options: Any) -> str:
        """Returns the model's findings as text."""
        return self._ask(self._opening(prompts.REVIEW, language, _shown(code, language)), **options)

    def explain(self, code: str, language: str = "python", **options: Any) -> str:
        """Returns the model's explanation as text."""
        return self._ask(self._opening(prompts.EXPLAIN, language, _shown(code, language)), **options)

    def execute(self, code: str, language: str = "python") -> dict[str, Any]:
        """Run code. Returns `stdout`, `stderr`, `return_code` and `execution_time` in seconds. Needs no model."""
        config, language = self.config, source.language_named(language)
        if refusal := self._refusal(language):
            result = ExecutionResult(Status.REJECTED, error=ScriptError("ValidationError", refusal))
        else:
            self._say(f"running {language}")
            result = running.run_script(
                self._client(),
                source.extract(code, language) if language != "python" and source.is_fenced(code) else code,
                directory=config.working_directory,
                language=_ENGINES[language],
                timeout=config.timeout,
                env=config.environment,
            )
        stderr = running.explained_stderr(result) or (f"{result.error}\n" if result.error else "")
        return {
            "stdout": shorten(result.stdout, config.max_output_length),
            "stderr": shorten(stderr, config.max_output_length),
            "return_code": running.exit_code(result),
            "execution_time": result.duration_ms / 1000,
        }

    def solve(
        self,
        task: str,
        tests: str | None = None,
        max_iterations: int = 5,
        files: Mapping[str, FileContent] | None = None,
        libraries: Iterable[str] | None = None,
        timeout: float | None = None,
        *,
        on_attempt: Callable[[Attempt], Any] | None = None,
        module: str = "solution",
        **options: Any,
    ) -> Solution:
        """Have the model write a Python script, run it with the tests, and show it each failure until one passes.

        Args:
            tests: Python that runs after the script, among its globals: assert statements, `test_` functions
                or unittest classes. Without tests, a script passes by running without an error.
            max_iterations: The most attempts.
            files: Put in each attempt's working directory, as in `Codemode.run`.
            libraries: Packages to install for the script.
            timeout: Seconds for each attempt, in place of CodeConfig's.
            on_attempt: Called with each attempt as it ends.
            module: A name by which the tests can import the script. "solution" always works.
        """
        if refusal := self._refusal("python"):
            raise ConfigError(f"solve writes Python, and {refusal}")
        _text("task", task)
        if not isinstance(files, Mapping | None):
            raise InputError(f"files must be a mapping, as in {{'a.csv': Path('a.csv')}}, not {type(files).__name__}")
        if not (on_attempt is None or callable(on_attempt)):
            raise InputError(f"on_attempt must be a function, not {type(on_attempt).__name__}")
        if not (isinstance(max_iterations, int) and max_iterations > 0):
            raise InputError(f"max_iterations must be a whole number above 0, not {max_iterations!r}")
        checks = None if tests is None else Tests.parse(tests, _text("module", module))
        config, client = self.config, self._client()
        own_files = {**copy_in(config.working_directory, client.config), **(files or {})}
        each_run: dict[str, Any] = {
            "files": host_of(client).options.with_files(own_files),  # The model is told of a view's files too.
            "timeout": config.timeout if timeout is None else timeout,
            "env": config.environment,
        }
        request = build_request(client.config, "", libraries=libraries, **each_run)  # Checked before the model is paid.
        allowed = running.configured_libraries(client)
        allowed = ["*"] if allowed is None else allowed  # The caller named these libraries, not the model.
        if request.libraries:  # So are these, which then wait in the cache.
            running.run_script(client, "", libraries=request.libraries, allowed_libraries=allowed)

        def run(code: str) -> ExecutionResult:
            self._say("running python")
            if checks:
                result = run_with_tests(client, code, checks, request.libraries, allowed, **each_run)
            else:
                result = running.run_allowing(client, allowed, code, libraries=request.libraries, **each_run)
            if result.success and config.working_directory is not None:  # A failure mustn't spoil the next one's input.
                copy_back(result, config.working_directory)
            result.max_text_length = config.max_output_length
            return result

        messages = prompts.conversation(
            self.name,
            prompts.paragraphs(prompts.SOLVE, prompts.surroundings(client, confined=config.sandbox is not False)),
            self.instructions,
            task,
            prompts.listed(
                "Files in the working directory", [name.removesuffix(PLACEHOLDER) for name in request.files]
            ),
            prompts.listed("Libraries installed for you", request.libraries),
            f"These tests run after the script, among its globals:\n{prompts.fenced(checks.source)}" if checks else "",
        )

        def write(messages: Messages, earlier: str) -> str:
            return self._write(messages, "python", earlier, options)

        return solving.solve(messages, write, run, max_iterations, on_attempt or bool)

    async def agenerate(self, prompt: str, language: str = "python", **options: Any) -> str:
        """`generate`, without blocking the loop."""
        return await threads.in_thread(partial(self.generate, prompt, language, **options))

    async def arefactor(self, code: str, instructions: str = "", language: str = "python", **options: Any) -> str:
        """`refactor`, without blocking the loop."""
        return await threads.in_thread(partial(self.refactor, code, instructions, language, **options))

    async def afix(self, code: str, error: str = "", language: str = "python", **options: Any) -> str:
        """`fix`, without blocking the loop."""
        return await threads.in_thread(partial(self.fix, code, error, language, **options))

    async def areview(self, code: str, language: str = "python", **options: Any) -> str:
        """`review`, without blocking the loop."""
        return await threads.in_thread(partial(self.review, code, language, **options))

    async def aexplain(self, code: str, language: str = "python", **options: Any) -> str:
        """`explain`, without blocking the loop."""
        return await threads.in_thread(partial(self.explain, code, language, **options))

    async def aexecute(self, code: str, language: str = "python") -> dict[str, Any]:
        """Async tools run on this loop. Cancelling the task ends the script."""
        return await threads.in_thread(partial(self.execute, code, language))

    async def asolve(
        self,
        task: str,
        tests: str | None = None,
        max_iterations: int = 5,
        files: Mapping[str, FileContent] | None = None,
        libraries: Iterable[str] | None = None,
        timeout: float | None = None,
        *,
        on_attempt: Callable[[Attempt], Any] | None = None,
        module: str = "solution",
        **options: Any,
    ) -> Solution:
        """`solve`, without blocking the loop. Cancelling the task ends the attempt under way."""
        options |= {"on_attempt": on_attempt, "module": module}
        solve = partial(self.solve, task, tests, max_iterations, files, libraries, timeout, **options)
        return await threads.in_thread(solve)

    # PraisonAI's other names for these.
    generate_code = generate
    execute_code = execute

    def close(self) -> None:
        """Release what the agent opened itself. A client that it was given stays open."""
        self._model.close()
        with self._lock:
            if self._unconfined:
                self._unconfined.close()
            self._unconfined = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _client(self) -> Codemode:
        if self.config.sandbox is not False:
            return self._codemode or clients.shared_client()
        clients.warn_unconfined("sandbox=False", stacklevel=3)
        with self._lock:
            self._unconfined = self._unconfined or clients.unconfined_client(self._codemode)
            return self._unconfined

    def _refusal(self, language: str) -> str | None:
        allowed = [source.language_named(name) for name in self.config.allowed_languages]
        if language not in allowed:
            return f"the language {language!r} is not allowed; allowed_languages is {allowed}"
        if language not in _ENGINES:
            return f"the language {language!r} can't be run; the executor runs {' and '.join(_ENGINES)}"
        return None

    def _opening(self, role: str, language: str, *request: str) -> Messages:
        return prompts.conversation(self.name, role.format(language=language), self.instructions, *request)

    def _write(self, messages: Messages, language: str, earlier: str, options: dict[str, Any]) -> str:
        self._say(f"asking the model for {language} code")
        return self._model.ask_for_code(messages, source.language_named(language), earlier, **options)

    def _ask(self, messages: Messages, **options: Any) -> str:
        self._say("asking the model")
        return self._model.ask(messages, **options).strip()

    def _say(self, activity: str) -> None:
        if self.verbose:
            print(f"{self.name}: {activity}", file=sys.stderr)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{name} must be a string, not {type(value).__name__}")
    if not value.strip():
        raise InputError(f"{name} is empty")
    return value


def _shown(code: str, language: str) -> str:
    return prompts.fenced(_text("code", code), language)
