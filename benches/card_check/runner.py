"""Runs trials on simulated cards, and holds each to its card's plan."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from . import advice
from .card import REPLY_TOKENS
from .hollow import write_hub
from .media import Media
from .process import FAILURES, kill_running, require
from .simulated import SimulatedCard
from .suite import Trial, default_model
from .table import gib

# Of the roofline's delays. Enough that questions come faster than the device answers them.
TIME_SCALE = 0.25
# Only for a process that hangs.
TRIAL_SECONDS, FULL_TRIAL_SECONDS = 900, 3600


class Row(NamedTuple):
    card: str
    case: str
    status: str
    peak: str
    budget: str
    note: str


class Runner:
    def __init__(self, scratch: Path, is_full: bool) -> None:
        self.scratch, self.is_full = scratch, is_full
        self.budgets: dict[float, int] = {}
        self.media = Media(scratch / "media", lambda *it: self.card(80).run(*it).json())
        write_hub(scratch / "hub")

    def card(self, size: float, reply_tokens: int = REPLY_TOKENS) -> SimulatedCard:
        return SimulatedCard(
            self.scratch,
            self.scratch / "hub",
            self.media,
            model=default_model(size),
            flags=[] if self.is_full else ["--max-tokens", reply_tokens],
            deadline=time.monotonic() + (FULL_TRIAL_SECONDS if self.is_full else TRIAL_SECONDS),
            gib=size,
            time_scale=1 if self.is_full else TIME_SCALE,
        )

    def row(self, size: float, case: str, status: str, peak: int | None, note: str) -> Row:
        budget = gib(self.budgets.get(size))
        return Row(f"{size:g} GiB", case, status, gib(peak), budget, note.partition("\n")[0])

    def plan(self, size: float) -> Row:
        card = self.card(size)
        card.flags = []
        try:
            plan = advice.plan(card, "--gpu-gib", f"{size:g}")
            self.budgets[size] = plan["budget_bytes"]
            return self.row(size, "plan", "ok", None, advice.describe(plan))
        except FAILURES as error:
            return self.row(size, "plan", "FAIL", None, str(error))

    def trial(self, trial: Trial) -> Row:
        card, began = self.card(trial.gib, trial.reply_tokens()), time.monotonic()
        try:
            status, note = "ok", trial.case.run(card)
            # Without a plan, that row has already failed.
            if budget := self.budgets.get(trial.gib):
                require((card.peak_bytes or 0) <= budget, f"over the budget; {note}")
        except FAILURES as error:
            status, note = "FAIL", str(error)
        row = self.row(trial.gib, trial.case.name, status, card.peak_bytes, note)
        took = time.monotonic() - began
        problem = f"; {row.note}" if status == "FAIL" else ""
        print(
            f"{row.card} {row.case}: {status}, {took:.0f} s{problem}", file=sys.stderr, flush=True
        )
        return row

    def rows(self, trials: list[Trial], jobs: int) -> list[Row]:
        sizes = sorted({trial.gib for trial in trials})
        rows = list(map(self.plan, sizes))
        pool = ThreadPoolExecutor(jobs)
        try:
            rows += pool.map(self.trial, (trial for trial in trials if not trial.alone))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            kill_running()
            pool.shutdown()
        rows += (self.trial(trial) for trial in trials if trial.alone)
        return sorted(rows, key=lambda row: float(row.card.split()[0]))
