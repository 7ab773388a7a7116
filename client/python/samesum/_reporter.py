"""Tells a coordinator of a run's steps, without holding them up."""

import threading
import time
import uuid
import warnings
from collections import deque

from samesum._client import Client
from samesum._errors import Error
from samesum.v1.checks_pb2 import Divergence
from samesum.v1.coordinator_pb2 import OwnModel, StepsReport

MOST_BYTES_AT_ONCE = 1 << 20
MOST_BYTES_WAITING = 256 << 20
SECONDS_BETWEEN = 0.2
SECONDS_TO_CLOSE = 30


class Reporter:
    """Training never fails for the coordinator's sake: if that stays away, this only warns."""

    def __init__(self, client: Client, name: str, model: OwnModel) -> None:
        self.job_id = ""
        self._client = client
        self._head = StepsReport(request_id=uuid.uuid4().hex, name=name, model=model)
        self._steps: deque[tuple[str, int, float]] = deque()
        self._bytes_added = self._bytes_taken = 0
        self._divergence: Divergence | None = None
        self._final_digests = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="samesum reporter", daemon=True)
        self._thread.start()

    def add(self, line: str, rows: int, seconds: float) -> None:
        while (
            self._bytes_added - self._bytes_taken > MOST_BYTES_WAITING and self._thread.is_alive()
        ):
            time.sleep(SECONDS_BETWEEN)
        if self._thread.is_alive():
            self._bytes_added += len(line)
            self._steps.append((line, rows, seconds))

    def close(self, divergence: Divergence | None, final_digests: str) -> None:
        self._divergence, self._final_digests = divergence, final_digests
        self._closing.set()
        self._thread.join(SECONDS_TO_CLOSE)
        if self._thread.is_alive():
            warnings.warn("the coordinator has not heard of the last steps", stacklevel=2)

    def _next_report(self) -> StepsReport:
        report = StepsReport()
        report.CopyFrom(self._head)
        closing = self._closing.is_set()
        most = self._bytes_taken + MOST_BYTES_AT_ONCE
        while self._steps and self._bytes_taken < most:
            line, rows, seconds = self._steps.popleft()
            self._bytes_taken += len(line)
            report.lines.append(line)
            report.rows += rows
            report.seconds += seconds
        report.last = closing and not self._steps
        if report.last:
            report.final_digests = self._final_digests
        if report.last and self._divergence is not None:
            report.divergence.CopyFrom(self._divergence)
        return report

    def _run(self) -> None:
        try:
            while True:
                report = self._next_report()
                if report.lines or report.last or not self.job_id:
                    self.job_id = self._client.report_steps(report).job_id
                if report.last:
                    return
                if not self._steps:
                    self._closing.wait(SECONDS_BETWEEN)
        except (Error, ValueError) as error:
            self._steps.clear()
            warnings.warn(f"the run is no longer reported: {error}", stacklevel=1)
