"""Where settings come from: arguments, the environment, .env, codemode.yaml, defaults, in that order."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PrivateAttr, SecretStr, ValidationError

from executor_sidecar.settings import variables

DEFAULT_FILE = "codemode.yaml"
SECTIONS = ("client", "executor", "docker", "mcpServers", "apis")
_ENVIRONMENT = "the environment"


class SettingsError(ValueError):
    """Settings can't be loaded; the message names the place and the cause."""


def _as_list(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.startswith("[") else [*filter(None, map(str.strip, value.split(",")))]
    except ValueError:
        raise ValueError('write a list as a,b or as ["a", "b"]') from None


def _fit_for_header(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()  # A secret made with `echo` ends in a line break.
    if not (text.isascii() and text.isprintable()):
        raise ValueError("it travels in a header, so it must be printable ASCII on one line")
    return SecretStr(text)


ApiKey = Annotated[SecretStr, AfterValidator(_fit_for_header)]
# In a variable, a list is JSON or separated by commas.
Names = Annotated[list[str], BeforeValidator(_as_list)]
# In a file, a path is relative to that file. The names of such settings end in _file or _dir.
Location = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]


class SettingsConfig(ConfigDict, total=False):
    """A model's configuration, with what its variables begin with."""

    env_prefix: str


class Settings(BaseModel):
    """The base of every group of settings. pydantic-settings would add a fifth to the time of a first import."""

    model_config: ClassVar[SettingsConfig] = SettingsConfig(
        env_prefix="CODEMODE_",
        extra="forbid",
        validate_default=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
        defer_build=True,
    )
    error_type: ClassVar[type[Exception]] = SettingsError
    _config_file: Path = PrivateAttr()

    def __init__(self, *, _path: str | os.PathLike[str] | None = None, **arguments: Any) -> None:
        path = Path(_path or DEFAULT_FILE).absolute()
        cls = type(self)
        try:
            _refuse_unknown(arguments, cls.model_fields, cls.__name__)
            sources = {**cls.sources(_path), cls.__name__: arguments}
            values = {name: value for source in sources.values() for name, value in source.items()}
            try:
                super().__init__(**values)
            except ValidationError as error:
                raise SettingsError(_explain(error, sources, cls.model_config["env_prefix"])) from None
        except SettingsError as error:
            raise cls.error_type(str(error)) from None
        self._config_file = path

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] | None = None, **arguments: Any) -> Self:
        """Read this file, and the .env beside it, in place of ./codemode.yaml and ./.env."""
        return cls(_path=path, **arguments)

    @property
    def config_file(self) -> Path:
        """The codemode.yaml that was read, or that would have been if it existed."""
        return self._config_file

    @classmethod
    def sections(cls) -> Mapping[str | None, Collection[str]]:
        """The keys that this class reads from each section of the file; None is the top level."""
        raise NotImplementedError

    @classmethod
    def sources(cls, named: str | os.PathLike[str] | None) -> dict[str, dict[str, Any]]:
        """What the YAML file, .env and the environment say, in that order and not yet validated."""
        path = Path(named or DEFAULT_FILE).absolute()
        return {
            str(path): cls._from_yaml(path) if named or os.path.lexists(path) else {},
            str(path.parent / ".env"): cls._from_dotenv(path.parent / ".env"),
            _ENVIRONMENT: cls._from_variables(os.environ),
        }

    @classmethod
    def _from_yaml(cls, path: Path) -> dict[str, Any]:
        document = read_yaml(path, typed=False)  # YAML's own types would turn the key 0123 into 83.
        sections = cls.sections()
        homes = {key: section for section, keys in sections.items() for key in keys}
        values: dict[str, Any] = {}
        for section, keys in sections.items():
            block = document if section is None else document.get(section) or {}
            if not isinstance(block, dict):
                raise SettingsError(f"{path}: '{section}' must hold 'key: value' lines")
            for key in block:
                if homes.get(key, section) != section:
                    home = f"under '{homes[key]}:'" if homes[key] else "at the top level"
                    raise SettingsError(f"{path}: '{key}' belongs {home}")
            _refuse_unknown(block, [*homes, *(SECTIONS if section is None else ())], str(path))
            values |= {key: block[key] for key in keys if block.get(key) not in (None, "")}
        return _anchor(values, path.parent)

    @classmethod
    def _from_dotenv(cls, path: Path) -> dict[str, Any]:
        try:
            found = variables.parse(variables.read_text(path), path)
        except ValueError as error:
            raise SettingsError(str(error)) from None
        return _anchor(cls._from_variables(found), path.parent)

    @classmethod
    def _from_variables(cls, found: Mapping[str, str | None]) -> dict[str, Any]:
        found = {name.upper(): value for name, value in found.items()}
        prefix = cls.model_config["env_prefix"]
        return {key: value for key in cls.model_fields if (value := found.get(prefix + key.upper()))}


def read_yaml(path: Path, *, typed: bool = True) -> dict[str, Any]:
    """The whole of a codemode.yaml, unchecked. Unless `typed`, every scalar but null stays text."""
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
            seen = set()
            for key, _ in node.value:  # PyYAML would keep the last one and say nothing.
                if str(key.value) in seen:
                    raise SettingsError(f"{path}: line {key.start_mark.line + 1}: {_quoted(key.value)} is set twice")
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    for kind in ("timestamp", "value") if typed else ("timestamp", "value", "bool", "int", "float"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", lambda _, node: node.value)
    try:
        document = yaml.load(path.read_bytes(), Loader)
    except OSError as error:
        raise SettingsError(f"can't read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # Its own text quotes the line, which may hold a key.
        lines = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
        place = f"line {lines[0]}" if len(lines) == 1 else f"lines {lines[0]} to {lines[-1]}"
        problem = str(error.problem)
        if "'\\t'" in problem:
            problem = "it has a tab; use spaces"
        elif re.search(r"\b(alias|tag)\b", problem):
            problem = "a value that starts with * or ! needs quotes"
        raise SettingsError(f"{path}: invalid YAML in {place}: {problem}") from None
    except yaml.YAMLError:
        raise SettingsError(f"{path} isn't UTF-8 text, or holds a control character; save it as UTF-8") from None
    if not isinstance(document, dict | None):
        raise SettingsError(f"{path} must hold 'key: value' lines")
    return document or {}


def _refuse_unknown(keys: Iterable[object], known: Collection[str], place: str) -> None:
    for key in keys:
        if key not in known:
            plain = str(key).lower().removeprefix("codemode_")
            near = get_close_matches(plain, known, n=1) or [name for name in sorted(known) if plain in name]
            hint = f"; did you mean '{near[0]}'?" if near else ""
            raise SettingsError(f"{place}: unknown setting {_quoted(key)}{hint}")


def _quoted(key: object) -> str:
    """Where the space after a colon is missing, a secret is part of the key."""
    return repr(re.sub(r"(?s)([:=]).+", r"\1...", str(key)))


def _anchor(values: dict[str, Any], directory: Path) -> dict[str, Any]:
    return {
        key: directory / os.path.expanduser(value)
        if key.endswith(("_file", "_dir")) and isinstance(value, str)
        else value
        for key, value in values.items()
    }


def _explain(error: ValidationError, sources: Mapping[str, Mapping[str, Any]], prefix: str) -> str:
    problems = []
    for problem in error.errors():
        message = problem["msg"].removeprefix("Value error, ")
        if problem["loc"]:
            key = str(problem["loc"][0])
            place = next((place for place in reversed(list(sources)) if key in sources[place]), "defaults")
            is_variable = place == _ENVIRONMENT or os.path.basename(place) == ".env"
            message = f"{place}: {prefix + key.upper() if is_variable else key}: {message}"
        problems.append(message)
    return "; ".join(problems)
