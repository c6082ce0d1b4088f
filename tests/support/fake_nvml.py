"""A fake NVML, whose GPUs give the answers that a test chooses."""

import uuid
from types import SimpleNamespace

import pynvml
import pytest

WHOLE_CARD = 0xFFFFFFFF  # the instance id of an event that belongs to no one MIG instance


def name_of(number, prefix="GPU"):
    return f"{prefix}-{uuid.UUID(int=number + 1)}"


class Part:
    """A card or a MIG instance. It answers nvmlDeviceGet<Name> from `answers`, or else says unsupported."""

    def __init__(self, number, prefix="GPU", instances=(), error=None, **answers):
        self.uuid, self.instances, self.error, self.events = name_of(number, prefix), instances, error, []
        self.answers = {"UUID": self.uuid, **answers}

    def reached(self):
        if self.error:
            raise pynvml.NVMLError(self.error)
        return self

    def answer(self, query, *arguments):
        if query not in self.reached().answers:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        value = self.answers[query]
        return value[arguments] if isinstance(value, dict) else value

    def report_xid(self, xid, instance=WHOLE_CARD):
        self.events.append(SimpleNamespace(eventData=xid, gpuInstanceId=instance))


def failing(code):
    def fail(*_):
        raise pynvml.NVMLError(code)

    return fail


@pytest.fixture
def nvml_lists(monkeypatch):
    def install(*cards):
        parts = {part.uuid: part for each in cards for part in (each, *filter(None, each.instances))}

        def register(part, _, watched):
            part.answer("Events")
            watched.append(part)

        def wait(watched, _):
            events = watched[0].reached().events
            return events.pop(0) if events else failing(pynvml.NVML_ERROR_TIMEOUT)()

        functions = {
            name: lambda part, *rest, name=name: part.answer(name.removeprefix("nvmlDeviceGet"), *rest)
            for name in dir(pynvml)
            if name.startswith("nvmlDeviceGet")
        } | {
            "nvmlInit": lambda: None,
            "nvmlSystemGetDriverVersion": lambda: "570.1",
            "nvmlDeviceGetCount": lambda: len(cards),
            "nvmlDeviceGetHandleByIndex": lambda index: cards[index].reached(),
            "nvmlDeviceGetHandleByUUID": lambda name: (
                parts[name].reached() if name in parts else failing(pynvml.NVML_ERROR_NOT_FOUND)()
            ),
            "nvmlDeviceGetMaxMigDeviceCount": lambda part: len(part.instances),
            "nvmlDeviceGetMigDeviceHandleByIndex": lambda part, slot: (
                part.instances[slot] or failing(pynvml.NVML_ERROR_NOT_FOUND)()
            ),
            "nvmlEventSetCreate": list,
            "nvmlDeviceRegisterEvents": register,
            "nvmlEventSetWait_v2": wait,
        }
        for name, function in functions.items():
            monkeypatch.setattr(pynvml, name, function)

    return install
