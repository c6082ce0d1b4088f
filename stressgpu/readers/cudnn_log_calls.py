"""Turns one call in a cuDNN log into the case that replays it."""

from typing import NamedTuple

from stressgpu.log_parsers.cudnn_log import UnreadableError
from stressgpu.model.cases import ListedCase
from stressgpu.ops.logged_call import NO_SUCH_OPERATION, LoggedCall, NoCaseError
from stressgpu.ops.registry import operation_of_call, why_invalid


class LoggedWork(NamedTuple):
    """A call's case, with notes on how its replay differs. If there is no case, `reason` says why."""

    name: str
    case: ListedCase | None = None
    notes: tuple[str, ...] = ()
    reason: str = ""


def work_of(function: str, body: str, version: int, capability: int | None) -> LoggedWork:
    """Reads one record. `capability` is the GPU's compute capability (90 for 9.0), if the log gave it."""
    if (operation := operation_of_call(function)) is None:
        return LoggedWork(function, reason=NO_SUCH_OPERATION)
    call = LoggedCall(function, body, version, capability)
    try:
        case = operation.from_log(call)
    except (NoCaseError, UnreadableError) as error:
        return LoggedWork(call.name, reason=str(error))
    if reason := why_invalid(case):
        return LoggedWork(call.name, reason=f"it is invalid: {reason}")
    return LoggedWork(call.name, case, tuple(call.notes))
