"""The operation for a logged call of `cudnnCreate`."""

import re

from msgspec.structs import replace

from stressgpu.model.cases import Case, HandleCase
from stressgpu.model.repro import HANDLE_TEST_CONV
from stressgpu.ops.logged_call import LoggedCall
from stressgpu.ops.operation import Operation


class HandleCreation(Operation[HandleCase]):
    """It has no `run`. A worker gets a tiny convolution instead, which shows that the new handle works."""

    name, case_type = "handle", HandleCase
    setup_calls = re.compile("cudnnCreate")

    @classmethod
    def from_log(cls, call: LoggedCall) -> HandleCase:
        return HandleCase()

    def for_replay(self) -> Case:
        return replace(HANDLE_TEST_CONV, seed=self.case.seed)
