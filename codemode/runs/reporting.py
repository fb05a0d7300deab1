"""Telling the application's `on_run` about each run, once, however it ends."""

import logging
from contextlib import suppress

from codemode._util import steps
from codemode._util.logs import logger
from codemode._util.steps import Steps
from codemode.errors import InputError
from codemode.result import ExecutionResult, RunEvent
from codemode.runs.host import Host


def reported(host: Host, event: RunEvent, running: Steps[ExecutionResult]) -> Steps[ExecutionResult]:
    """Every public way to run a script passes its steps through here. They may fill in the event as they go."""
    if host.on_run is None:
        return (yield from running)
    try:
        event.result = yield from running
    except GeneratorExit:  # The caller's task was destroyed with its loop, so nothing can be awaited.
        raise
    except BaseException as error:
        event.exception = error
        yield steps.shielded(_tell(host, event))
        raise
    result = event.result
    yield steps.shielded(_tell(host, event))
    return result


def _tell(host: Host, event: RunEvent) -> Steps[None]:
    assert host.on_run
    event.context = host.context
    with suppress(InputError):  # The run has failed with this already.
        event.tenant = event.tenant or host.tenant
    try:
        yield steps.calling(host.on_run, event)
    except Exception:
        logger.log(logging.ERROR, "on_run raised; the run's own outcome stands", exc_info=True)
