"""A running summary of a journal."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from stressgpu.diagnose.experiment_results import InvestigationResults
from stressgpu.diagnose.installation_checks import driver_access_problem
from stressgpu.diagnose.replay_results import Replays
from stressgpu.diagnose.telemetry import GpuTelemetry
from stressgpu.diagnose.timeline import Timeline
from stressgpu.diagnose.workload_counters import WorkloadCounter as WorkloadCounter
from stressgpu.model import events
from stressgpu.model.bench import EarlierBench
from stressgpu.model.faults import Fault
from stressgpu.model.installation import GpuState, Installation
from stressgpu.model.machine import Gpu
from stressgpu.model.report import Notice, Share
from stressgpu.model.text_facts import TextFacts

_NO_DEVICE = ("CUDA_ERROR_NO_DEVICE", "CUDA_ERROR_INVALID_DEVICE")
_MOST_NOTICES = 50  # of each kind, for each GPU: one that quotes a figure can differ in every round


class Evidence:
    def __init__(self) -> None:
        self.started: events.RunStarted
        self.survey = events.GpusFound(gpus=())
        self.ended: events.RunEnded | None = None
        self.last_time = 0.0
        self.libraries: list[events.LibrariesMapped] = []
        self.workload_counters: dict[tuple[str | None, str], WorkloadCounter] = defaultdict(WorkloadCounter)
        self.shares: dict[str | None, dict[str, Share]] = defaultdict(dict)
        self.cards: dict[str, GpuTelemetry] = {}
        self.warnings: list[Notice] = []
        self.shortfalls: list[events.WorkIncomplete] = []
        self.plants: list[events.InjectedFaultChecked] = []
        self.inspected, self.installation = False, Installation()
        self.states: dict[str, GpuState] = {}
        self.investigations: dict[int, InvestigationResults] = {}
        self.trying: events.ExperimentRan | None = None
        self.timeline, self.replays = Timeline(), Replays(self.workload_counters)
        self.text: TextFacts | None = None
        self.timed: list[events.TimingSamples] = []
        self.earlier: EarlierBench | None = None
        self.last_trials: dict[str | None, events.TrialStarted] = {}  # by GPU
        self.first_seen: dict[str, float] = {}  # by each fault's identity
        self.damage: events.DamagedLines | None = None  # the first, with the count of all
        self.rebooted: events.Rebooted | None = None
        self.still_running = False
        self._notices: Counter[tuple[type, str | None, str | None]] = Counter()
        self._faults: dict[str, Fault] = {}
        self._distinct_faults: dict[object, Fault] = {}

    @property
    def faults(self) -> list[Fault]:
        """The first of each kind, with its count."""
        return [*self._faults.values(), *self._read_faults()]

    @property
    def distinct_faults(self) -> list[Fault]:
        """The first of each that could have a cause of its own. None was provoked."""
        return [*self._distinct_faults.values(), *self._read_faults()]

    @property
    def variables(self) -> dict[str, str]:
        return self.installation.variables

    def gpu(self, uuid: str | None) -> Gpu | None:
        return next((gpu for gpu in self.survey.gpus if gpu.uuid == uuid), None)

    def owner(self, uuid: str | None) -> str | None:
        """None is the host, which answers for whatever belongs to no GPU under test."""
        return uuid if uuid in self.cards else None

    def has_worked(self, uuid: str | None) -> bool:
        """Whether that GPU has given a checked result. With None, whether any has."""
        return any(
            tally.checked_calls
            for (gpu, _), tally in self.workload_counters.items()
            if gpu and uuid in (gpu, None)
        )

    def are_identical_gpus(self, one: str | None, other: str | None) -> bool:
        """The same model, in the same circumstances."""

        def kind(uuid: str | None) -> object:
            gpu, state = self.gpu(uuid), self.states.get(uuid or "")
            shared = bool(state and state.holders)
            return gpu and (gpu.name, gpu.multiprocessors, gpu.display, gpu.exclusive, shared)

        return one != other and kind(one) == kind(other)

    def mapped(self, pinned: bool) -> events.LibrariesMapped | None:
        """The fullest account, since sub-libraries load only as they are needed."""
        accounts = (each for each in self.libraries if each.pinned == pinned)
        return max(accounts, key=lambda each: len(each.files), default=None)

    def _read_faults(self) -> list[Fault]:
        """Those that no worker met, but that the readings show."""
        faults = [fault for card in self.cards.values() for fault in card.faults()]
        error, driver = self.survey.init_error, self.installation.driver
        # With no card, or none allowed, that CUDA cannot start is no fault.
        barred = driver.kernel_version and driver_access_problem(driver)
        if error and self.inspected and driver.cards != 0 and (barred or error not in _NO_DEVICE):
            faults.append(
                Fault(kind="status", call="cuInit", status=error, detail=f"cuInit returned {error}.")
            )
        return faults

    def add(self, event: events.Event) -> None:
        self.last_time = event.time
        self.timeline.add(event)
        # Nearly every event of a long run is one of these two.
        if type(event) is events.TelemetrySample:
            self.cards[event.gpu].add(event)
        elif type(event) is events.WorkDone:
            self.workload_counters[event.gpu, event.workload].add(event, self.cards.get(event.gpu or ""))
        else:
            self.replays.add(event)
            self._add_rare(event)

    def totals(self) -> events.TotalsRecorded:
        return events.TotalsRecorded(
            time=self.last_time,
            cards={uuid: card.totals for uuid, card in self.cards.items()},
            work=tuple(tally.totals(*key) for key, tally in self.workload_counters.items()),
        )

    def _add_rare(self, event: events.Event) -> None:
        match event:
            case events.TrialStarted():
                self.workload_counters[event.gpu, event.workload].running_since = event.time
                self.last_trials[event.gpu] = event
            case events.TrialEnded():
                tally = self.workload_counters[event.gpu, event.workload]
                tally.seconds, tally.running_since = tally.seconds + event.seconds, None
            case events.TextRead():
                self.text = event.facts
            case events.TimingSamples():
                self.timed.append(event)
            case events.ComparedWith():
                self.earlier = event.earlier
            case events.RunStarted():
                self.started = event
            case events.GpusFound():
                self.survey = event
                self.cards = {gpu.uuid: GpuTelemetry(gpu) for gpu in event.gpus}
            case events.LibrariesMapped():
                if (account := replace(event, time=0.0)) not in self.libraries:
                    self.libraries.append(account)
            case events.CoverageReached():
                best = self.shares[event.gpu].get(event.what)
                if best is None or event.reached > best.reached:
                    self.shares[event.gpu][event.what] = Share(event.reached, event.of)
            case events.Skipped():
                self.workload_counters[event.gpu, event.workload].skip(event)
            case events.FaultSeen():
                self._faults.setdefault(event.fault.error_and_place_key, replace(event.fault, count=0))
                self._count(event.fault.error_and_place_key, event.fault.count)
                self.first_seen.setdefault(event.fault.error_and_place_key, event.time)
                if not event.fault.provoked:
                    self._distinct_faults.setdefault(event.fault.detail_key, event.fault)
            case events.FaultRepeated():
                self._count(event.identity, event.count)
            case events.WarningIssued() if self._has_room(event, None):
                self.warnings.append(Notice(event.gpu, event.message, event.next_step))
            case events.WorkIncomplete() if self._has_room(event, event.cause):
                self.shortfalls.append(event)
            case events.InjectedFaultChecked():
                self.plants.append(event)
            case events.InstallationInspected():
                self.inspected, self.installation = True, event.installation
            case events.GpusInspected():
                self.states = {state.uuid: state for state in event.states}
            case events.InvestigationStarted():
                self.investigations[event.inquiry] = InvestigationResults(event)
            case events.ExperimentRan():
                self.investigations[event.inquiry].add(event)
                self.trying = event if event.tries else self.trying
            case events.RunEnded():
                self.ended = event
            case events.DamagedLines():
                first = self.damage or replace(event, lines=0)
                self.damage = replace(first, lines=first.lines + event.lines)
            case events.StillRunning():
                self.still_running = True
            case events.Rebooted():
                self.rebooted = event
            case events.TotalsRecorded():
                self._restore(event)

    def _count(self, identity: str, more: int) -> None:
        self._faults[identity] = replace(self._faults[identity], count=self._faults[identity].count + more)

    def _has_room(self, notice: events.WarningIssued | events.WorkIncomplete, cause: str | None) -> bool:
        """One is enough to decide a verdict."""
        kind = type(notice), notice.gpu, cause
        self._notices[kind] += 1
        if self._notices[kind] == _MOST_NOTICES + 1 and isinstance(notice, events.WarningIssued):
            message = f"Only the first {_MOST_NOTICES} warnings are listed."
            self.warnings.append(Notice(notice.gpu, message, "The journal has the rest."))
        return self._notices[kind] <= _MOST_NOTICES

    def _restore(self, totals: events.TotalsRecorded) -> None:
        for uuid, card in self.cards.items():
            card.totals = totals.cards.get(uuid, card.totals)
        for work in totals.work:
            self.workload_counters[work.gpu, work.workload].restore(work)
