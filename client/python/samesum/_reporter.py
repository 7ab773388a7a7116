"""Tells a coordinator of a run's steps, without holding them up."""

import threading
import time
import uuid
import warnings
from collections import Counter, deque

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
        self._log_lines: deque[tuple[str, str]] = deque()
        self._log_bytes_taken: Counter[str] = Counter()
        self._bytes_added = self._bytes_taken = 0
        self._divergence: Divergence | None = None
        self._final_digests = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="samesum reporter", daemon=True)
        self._thread.start()

    def add(self, line: str, rows: int, seconds: float) -> None:
        if self._make_room(line):
            self._steps.append((line, rows, seconds))

    def add_to_log(self, log: str, line: str) -> None:
        """`log` names a field of the report."""
        if self._make_room(line):
            self._log_lines.append((log, line))

    def _make_room(self, line: str) -> bool:
        """Returns whether the line will be sent."""
        while (
            self._bytes_added - self._bytes_taken > MOST_BYTES_WAITING and self._thread.is_alive()
        ):
            time.sleep(SECONDS_BETWEEN)
        self._bytes_added += len(line)
        return self._thread.is_alive()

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
        logs: dict[str, list[str]] = {}
        most = self._bytes_taken + MOST_BYTES_AT_ONCE
        while self._log_lines and self._bytes_taken < most:
            log, line = self._log_lines.popleft()
            self._bytes_taken += len(line)
            logs.setdefault(log, []).append(line)
        for log, lines in logs.items():
            piece = getattr(report, log)
            piece.offset, piece.lines = self._log_bytes_taken[log], "".join(lines)
            self._log_bytes_taken[log] += len(piece.lines.encode())
        report.last = closing and not self._steps and not self._log_lines
        if report.last:
            report.final_digests = self._final_digests
        if report.last and self._divergence is not None:
            report.divergence.CopyFrom(self._divergence)
        return report

    def _run(self) -> None:
        try:
            while True:
                report = self._next_report()
                if report != self._head or not self.job_id:
                    self.job_id = self._client.report_steps(report).job_id
                if report.last:
                    return
                if not self._steps and not self._log_lines:
                    self._closing.wait(SECONDS_BETWEEN)
        except (Error, ValueError) as error:
            self._steps.clear()
            self._log_lines.clear()
            warnings.warn(f"the run is no longer reported: {error}", stacklevel=1)
