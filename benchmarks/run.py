"""One run: choose the cells, build ahead, measure the ceilings, and fill the tables."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import ceilings, measure, models
from benchmarks.contenders import CONTENDERS, PEERS
from benchmarks.isolation import Worker, WorkerError, side_by_side, spare_cores
from benchmarks.report import Report, say
from benchmarks.results import Cell, Row
from benchmarks.suites import suites
from benchmarks.workload import AnyWorkload, ModelWorkload, Workload

_BUILD_SECONDS = {"beam": 60, "tuned": 15, "compile": 5}
"""Roughly, so that the slowest start first."""


class Run:
    """Directs one worker through the suites in `peers`, each with its own. This process touches no driver."""

    def __init__(
        self, worker: Worker, peers: Mapping[str, Sequence[str]], match: re.Pattern[str], seed: int
    ) -> None:
        self._worker, self._peers, self._seed, self._suites = worker, peers, seed, suites(seed)
        self._device, self._on_gpu = worker.call(measure.describe_device)
        self._workloads = {
            suite: [w for w in self._suites[suite].workloads(self._on_gpu) if match.search(w.label)]
            for suite in peers
        }
        self._missing: set[str] = set()
        self._failed_searches: list[tuple[AnyWorkload, str]] = []
        say(self._device)
        if "fresh" in peers:
            say(f"--seed {seed} repeats the fresh shapes.")

    def _contenders(self, suite: str, workload: AnyWorkload) -> list[str]:
        peers = [p for p in self._suites[suite].peers if p in self._peers[suite] and p not in self._missing]
        is_sampled = workload is next(w for w in self._workloads[suite] if w.dtype == workload.dtype)
        return [
            name
            for name in ["ours", *self._suites[suite].baselines, *peers]
            if CONTENDERS[name].takes(workload, on_gpu=self._on_gpu)
            and (is_sampled or not CONTENDERS[name].searches)
        ]

    def _cells(self) -> list[tuple[AnyWorkload, str]]:
        listed = self._workloads.items()
        return [
            (w, name) for suite, workloads in listed for w in workloads for name in self._contenders(suite, w)
        ]

    def _load_peers(self) -> None:
        """Keeps the peers that can be imported."""
        for peer in dict.fromkeys(name for _, name in self._cells() if name in PEERS):
            try:
                self._worker.call(measure.load, peer)
            except WorkerError as error:
                say(f"Skipping {peer}: {error}")
                self._missing.add(peer)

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

    def _builds(self, kind: type[AnyWorkload]) -> list[tuple[AnyWorkload, str]]:
        builds = [
            (w, name) for w, name in self._cells() if CONTENDERS[name].caches_builds and isinstance(w, kind)
        ]
        return sorted(builds, key=lambda build: -_BUILD_SECONDS.get(build[1], 1))

    def warm_up(self, limit_seconds: float) -> None:
        """Exports the models and imports the peers, while spare cores fill the caches of slow builds."""
        began, started = time.monotonic(), []
        count = min(spare_cores(), sum(CONTENDERS[name].caches_builds for _, name in self._cells()) - 1)
        with side_by_side(max(count, 1), limit_seconds) as start:
            for kind, meanwhile in ((Workload, self._export_models), (ModelWorkload, self._load_peers)):
                if count > 1:
                    started += [(b, start(measure.build, *b, self._on_gpu)) for b in self._builds(kind)]
                meanwhile()
            failed = [build for build, future in started if not future.result()]
        self._failed_searches = [build for build in failed if CONTENDERS[build[1]].searches]
        if started:
            say(f"{len(started)} builds made ahead in {time.monotonic() - began:.0f} s; {len(failed)} failed")

    def _ceilings(self) -> ceilings.Ceilings:
        found = self._worker.call(ceilings.portable_ceilings, self._on_gpu)
        has_torch = self._on_gpu and any(CONTENDERS[name].module == "pytorch" for _, name in self._cells())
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

    def _measure(self, workload: AnyWorkload, contenders: list[str]) -> dict[str, Cell]:
        first, *others = contenders
        if (workload, first) in self._failed_searches:
            return {first: Cell("failed", message="its search failed, or outlasted twice the --limit")}
        try:
            return self._worker.call(measure.cells, workload, contenders, self._on_gpu)
        except WorkerError as error:
            self._recover()
            if others:  # apart, to find the one at fault
                return self._measure(workload, [first]) | self._measure(workload, others)
            return {first: Cell("failed", message=str(error), traceback=error.details)}

    def _row(self, suite: str, workload: AnyWorkload, limits: ceilings.Ceilings) -> Row:
        try:
            flops, nbytes = self._worker.call(measure.work, workload, self._on_gpu)
        except WorkerError as error:
            flops = nbytes = 0
            cells = {"ours": Cell("failed", message=f"no reference: {error}", traceback=error.details)}
        else:
            names, declared = self._contenders(suite, workload), self._suites[suite]
            together = 1 + len(declared.baselines) * declared.in_turns
            cells = self._measure(workload, names[:together])
            for name in names[together:]:
                cells |= self._measure(workload, [name])
        floor = limits.floor(workload.dtype, flops, nbytes, workload.launches)
        return Row(suite, workload.name, workload.dtype, flops, nbytes, *floor, cells, workload.group)

    def tables(self, json_path: Path | None) -> list[Row]:
        limits = self._ceilings()
        report = Report(self._device, self._seed, limits, json_path)
        for suite, workloads in self._workloads.items():
            if not workloads:
                continue
            present = {name for workload in workloads for name in self._contenders(suite, workload)}
            report.begin(suite, [name for name in CONTENDERS if name in present - {"ours"}])
            for workload in workloads:
                report.add(self._row(suite, workload, limits))
            report.summarize(suite)
        report.conclude()
        return report.rows
