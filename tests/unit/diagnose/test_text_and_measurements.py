"""A program's error text and a run's measurements go through one diagnosis. Neither replaces the other."""

from stressgpu.model.events import TelemetrySample, TextRead
from tests.support.event_builders import answer, report_of
from tests.support.explain_runner import facts_in

ECC_ERRORS = [
    TelemetrySample(gpu="GPU-0", time=1 + at, ecc_uncorrected=count) for at, count in enumerate((0, 0, 1))
]


def text(words):
    return TextRead(facts=facts_in(words))


def test_a_cause_that_both_show_is_one_finding_with_the_evidence_of_both():
    message = text("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    [measured], [both] = report_of(*ECC_ERRORS).findings, report_of(*ECC_ERRORS, message).findings
    assert (both.cause, both.gpu, both.next_step) == ("gpu-memory-fault", "GPU-0", measured.next_step)
    assert set(both.evidence) > set(measured.evidence)


def test_a_different_cause_in_the_text_does_not_hide_the_measured_one():
    message = text("RuntimeError: Cannot re-initialize CUDA in forked subprocess.")
    assert answer(report_of(*ECC_ERRORS, message)) == ("hardware", "gpu-memory-fault", "fork-after-init")


def test_a_measured_cause_explains_a_text_that_is_inconclusive_alone():
    message = text("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
    assert report_of(message).verdict == "inconclusive"
    assert answer(report_of(*ECC_ERRORS, message))[:2] == ("hardware", "gpu-memory-fault")
