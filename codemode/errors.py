"""Misuse and infrastructure raise these; a failing script is a result. There is one class for each remedy."""


class CodemodeError(Exception):
    """The base of every error that Codemode raises."""


class ConfigError(CodemodeError, ValueError):
    """A setting is unknown, malformed or at odds with another."""


class InputError(CodemodeError, ValueError):
    """An argument is malformed or past a limit. Nothing ran."""


class ComponentNotFoundError(CodemodeError, LookupError):
    """No tool has that name."""


class ComponentAlreadyExistsError(CodemodeError):
    """Another tool has that name."""


class SandboxUnavailableError(CodemodeError):
    """This machine can't confine a script."""


class ExecutorConnectionError(CodemodeError):
    """The executor can't be reached. No tool was called."""


class ExecutorOverloadedError(ExecutorConnectionError):
    """The executor is full. Try again later, or add capacity."""


class ExecutorAuthError(CodemodeError):
    """The client and the executor don't accept each other's key or certificate."""


class LibraryError(CodemodeError):
    """A library isn't allowed or can't be fetched. Nothing ran."""


class SessionClosedError(CodemodeError):
    """The session was used after `close`."""


class ContinuationError(CodemodeError):
    """A continuation is damaged, already resumed or doesn't fit the request. Nothing ran."""


class PauseWithdrawnError(ContinuationError):
    """A later step of the stored session, or a later try, has withdrawn the pause. Send the paused script again."""


class OutcomeUnknownError(CodemodeError):
    """A tool raises this if it can't tell whether its work was done. The call is then recorded as `unknown`."""


class StoreError(CodemodeError):
    """The store is down, locked or full, or holds a record that can't be trusted."""


class ModelError(CodemodeError):
    """A CodeAgent's model can't be reached, refused, or gave a reply that is empty or cut off."""
