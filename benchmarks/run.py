"""One run: choose the cells, build ahead, measure the ceilings, and fill the tables."""

import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks import ceilings, measure, models
from benchmarks.contenders import CONTENDERS
from benchmarks.isolation import WorkerError, Workers, spare_cores
from benchmarks.measure import Cell
from benchmarks.report import Report, Row, say
from benchmarks.suites import SUITES
from benchmarks.workload import AnyWorkload, ModelWorkload


class Run:
    """Directs one worker through the selected workloads. This process itself touches no driver."""

    def __init__(
        self, worker: Workers, suites: Sequence[str], peers: Sequence[str], match: re.Pattern[str]
    ) -> None:
        self._worker = worker
        self._device, self._on_gpu = worker.call(measure.describe_device)
        self._peers = list(peers)
        self._workloads = {
            suite: [
                workload for workload in SUITES[suite].workloads(self._on_gpu) if match.search(workload.label)
            ]
            for suite in suites
        }
        say(self._device)

    def _contenders(self, suite: str, workload: AnyWorkload) -> list[str]:
        names = ["ours", *SUITES[suite].baselines, *(self._peers if SUITES[suite].has_peers else [])]
        return [name for name in names if CONTENDERS[name].takes(workload, on_gpu=self._on_gpu)]

    def _cells(self) -> list[tuple[AnyWorkload, str]]:
        listed = self._workloads.items()
        return [
            (w, name) for suite, workloads in listed for w in workloads for name in self._contenders(suite, w)
        ]

    def _load_peers(self) -> None:
        """Keeps the peers that have work and can be imported."""
        wanted = {name for _, name in self._cells()}
        self._peers = [peer for peer in self._peers if peer in wanted]
        for peer in self._peers.copy():
            try:
                self._worker.call(measure.load, peer)
            except WorkerError as error:
                say(f"Skipping {peer}: {error}")
                self._peers.remove(peer)

    def _export_models(self) -> None:
        """Keeps the models whose files could be made."""
        wanted = {w.model for w, _ in self._cells() if isinstance(w, ModelWorkload)}
        failures = models.make_all(sorted(wanted), pretrained=False)
        for model, message in failures.items():
            say(f"Skipping {model}: {message}")
        for workloads in self._workloads.values():
            workloads[:] = [
                w for w in workloads if not (isinstance(w, ModelWorkload) and w.model in failures)
            ]

    def warm_up(self, limit_seconds: float) -> None:
        """Imports the peers, while spare cores fill the caches of those whose builds are slow."""
        self._export_models()
        builds = [(w, name, self._on_gpu) for w, name in self._cells() if CONTENDERS[name].builds_ahead(w)]
        builds.sort(key=lambda build: build[1] != "compile")  # the slowest first
        count = min(spare_cores(), (len(builds) + 1) // 2)
        with Workers(max(count, 1), limit_seconds) as builders:
            wait = builders.start_all(measure.build, builds if count > 1 else [])
            self._load_peers()
            wait()

    def _ceilings(self) -> ceilings.Ceilings:
        found = self._worker.call(ceilings.portable_ceilings, self._on_gpu)
        has_torch = self._on_gpu and any(CONTENDERS[peer].module == "pytorch" for peer in self._peers)
        for probe in [ceilings.matrix_unit_rates, *[measure.cublas_rates] * has_torch]:
            try:
                found = found.raised_by(self._worker.call(probe))
            except WorkerError as error:
                say(f"No ceiling from {probe.__name__}: {error}")
                self._recover()
        return found

    def _recover(self) -> None:
        try:
            self._worker.call(measure.check_devices)
        except WorkerError:
            self._worker.restart()

    def _cell(self, workload: AnyWorkload, contender: str) -> Cell:
        try:
            return self._worker.call(measure.cell, workload, contender, self._on_gpu)
        except WorkerError as error:
            self._recover()
            return Cell("failed", message=str(error), traceback=error.details)

    def _row(self, suite: str, workload: AnyWorkload, limits: ceilings.Ceilings) -> Row:
        try:
            flops, nbytes = self._worker.call(measure.work, workload, self._on_gpu)
        except WorkerError as error:
            flops = nbytes = 0
            cells = {"ours": Cell("failed", message=f"no reference: {error}", traceback=error.details)}
        else:
            cells = {name: self._cell(workload, name) for name in self._contenders(suite, workload)}
        floor = limits.floor(workload.dtype, flops, nbytes, workload.launches)
        return Row(suite, workload.name, workload.dtype, flops, nbytes, *floor, cells)

    def tables(self, json_path: Path | None) -> list[Row]:
        limits = self._ceilings()
        report = Report(self._device, limits, json_path)
        for suite, workloads in self._workloads.items():
            if not workloads:
                continue
            present = {name for workload in workloads for name in self._contenders(suite, workload)}
            report.begin(suite, [name for name in CONTENDERS if name in present - {"ours"}])
            for workload in workloads:
                report.add(self._row(suite, workload, limits))
            report.summarize(suite)
        return report.rows
