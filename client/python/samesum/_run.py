"""Where the steps of a user's own model are recorded."""

import atexit
import fcntl
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from samesum import _ledger
from samesum._client import Client
from samesum._errors import Divergence
from samesum._files import sync, write_whole
from samesum._ledger import Summary
from samesum._reporter import Reporter
from samesum._step_log import StepLog, check_name
from samesum.v1 import checks_pb2
from samesum.v1.coordinator_pb2 import OwnModel

FINAL_DIGESTS = "final-digests.json"
STEP_LOGS = ("environment", "scalars")  # Each is a file, and a field of a report.
# A folder that has one of these is a job's, or is about to be.
SIGNS_OF_A_JOB = ("job.json", ".new-run", ".moving-run")


@dataclass(frozen=True)
class Layout:
    """How a step is taken, for the dashboard and for `diff`. It enters no line of the ledger."""

    parameters: Sequence[str]
    rows: int
    grain: int
    ranks: int
    compared: bool  # Whether the ranks compare their digests.
    environment: Mapping[str, object] = field(default_factory=dict)


class Run:
    """A ledger in `folder`, a job on the dashboard of `coordinator`, or both.

    Give one to `samesum.torch.Grains` or `samesum.jax.value_and_grad`. Every rank may make it: only
    the first writes. With `resume_after`, the ledger is cut back to that step and goes on.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        coordinator: Client | str | None = None,
        name: str | None = None,
        resume_after: int = 0,
        overwrite: bool = False,
    ) -> None:
        if folder is None and (coordinator is None or resume_after):
            raise ValueError("a run needs a folder, unless it is new and has a coordinator")
        if resume_after < 0:
            raise ValueError(f"resume_after must not be negative, as {resume_after} is")
        self.folder = None if folder is None else Path(folder)
        self.name = name if name is not None else self.folder.name if self.folder else ""
        self.step = resume_after  # The last one recorded.
        self._coordinator, self._overwrite = coordinator, overwrite
        self._chain = _ledger.FIRST_CHAIN
        self._file: BinaryIO | None = None
        self._reporter: Reporter | None = None
        self._weights: Callable[[], Mapping[str, Any]] | None = None
        self._logs = {
            name: StepLog(self.folder and self.folder / f"{name}.jsonl") for name in STEP_LOGS
        }
        self._early_scalars: dict[str, float | None] = {}
        self._last_time = time.monotonic()
        self._started = self._closed = False

    @property
    def job_id(self) -> str:
        """On the coordinator. Empty until that has answered."""
        return self._reporter.job_id if self._reporter else ""

    @property
    def closed(self) -> bool:
        return self._closed

    def log(self, scalars: Mapping[str, Any]) -> None:
        """Records numbers of your own at the last step taken, for the dashboard. Every rank may
        call it: the first one's are kept.
        """
        if self._closed:
            raise ValueError("the run is closed")
        if jax := sys.modules.get("jax"):
            jax.effects_barrier()  # Its steps are recorded by callbacks.
        values = {check_name(name): _number(name, value) for name, value in scalars.items()}
        if not self._started:  # Only the first step shows which rank writes.
            self._early_scalars |= values
        elif values:
            self._append("scalars", self.step, values)

    def close(self, weights: Any = None) -> None:
        """Records the final weights, syncs the ledger and ends the job on the dashboard. The
        program's end does so too.

        `Grains` knows its model's weights. With JAX, pass the parameters after the last update.
        """
        if weights is not None and (jax := sys.modules.get("jax")):
            jax.effects_barrier()  # Its steps are recorded by callbacks.
        final_digests = ""
        try:
            writes = (self._file or self._reporter) and not self._closed
            if writes and (weights is not None or self._weights):
                arrays = self._weights() if weights is None and self._weights else _named(weights)
                summaries = {name: Summary.of(array) for name, array in arrays.items()}
                final_digests = _ledger.final_text(self.step, self._chain, summaries)
        finally:
            self._finish(None, final_digests)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest is for the two helpers.

    def _watch(self, weights: Callable[[], Mapping[str, Any]]) -> None:
        """`weights` gives the model's arrays as they are when it is called."""
        self._weights = weights

    def _resume_after(self, step: int) -> None:
        """As the constructor's `resume_after`. Without a ledger, steps are counted from 1."""
        if self._file is None and not self._started and self.folder:
            self.step = step

    def _record(
        self,
        layout: Layout,
        loss: float,
        start: Mapping[str, Summary],
        gradients: Mapping[str, Summary],
    ) -> None:
        seconds = self._open(layout)
        environment = {
            name: " ".join(str(value).split()) for name, value in layout.environment.items()
        }
        if environment and environment != self._logs["environment"].latest:
            self._append("environment", self.step + 1, environment)
        text = _ledger.step_text(self.step + 1, loss, start, gradients)
        chain, line = _ledger.extend(self._chain, text)
        if self._file:
            self._file.write(line.encode() + b"\n")
            self._file.flush()
        self._chain, self.step = chain, self.step + 1
        if self._reporter:
            self._reporter.add(line, layout.rows, seconds)

    def _append(self, log: str, step: int, values: Mapping[str, object]) -> None:
        line = self._logs[log].append(step, values)
        if self._reporter:
            self._reporter.add_to_log(log, line)

    def _diverge(self, layout: Layout, error: Divergence) -> None:
        self._open(layout)
        worker = "" if error.rank is None else f"rank {error.rank}"
        self._finish(
            checks_pb2.Divergence(
                step=error.step,
                tensor=error.tensor,
                worker=worker,
                rank=error.rank,
                message=str(error),
            )
        )

    def _open(self, layout: Layout) -> float:
        """Returns the seconds since the last call."""
        if self._closed:
            raise ValueError("the run is closed")
        if not self._started:
            self._open_ledger()
            atexit.register(self.close)
            if self._coordinator is not None:
                self._reporter = self._start_reporter(self._coordinator, layout)
            self._started = True
            if self._early_scalars:
                self._append("scalars", self.step, self._early_scalars)
        before, self._last_time = self._last_time, time.monotonic()
        return self._last_time - before

    def _open_ledger(self) -> None:
        if self.folder and self._file is None:
            self._file = self._claim(self.folder)
            try:
                for _ in self._earlier_lines():
                    pass
            except ValueError:
                self._file.close()
                self._file = None
                raise
            (self.folder / FINAL_DIGESTS).unlink(missing_ok=True)
            for log in self._logs.values():
                log.cut_back(self.step)
            self._file.truncate()

    def _claim(self, folder: Path) -> BinaryIO:
        if any((folder / name).exists() for name in SIGNS_OF_A_JOB):
            raise FileExistsError(f"{folder} holds the run of a job; choose another folder")
        folder.mkdir(parents=True, exist_ok=True)
        file = os.fdopen(os.open(folder / "ledger.jsonl", os.O_RDWR | os.O_CREAT, 0o666), "r+b")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise FileExistsError(f"{folder} holds a run that is under way") from None
        except OSError:
            pass  # Some file systems have no locks.
        if file.read(1) and not (self._overwrite or self.step):
            file.close()
            raise FileExistsError(f"{folder} holds a run; pass resume_after, or overwrite=True")
        return file

    def _earlier_lines(self) -> Iterator[str]:
        """Checks the ledger up to `step`, and leaves the file and the chain there."""
        if self._file is None:
            return
        self._file.seek(0)
        self._chain = _ledger.FIRST_CHAIN
        for step in range(1, self.step + 1):
            stored = self._file.readline().decode(errors="replace")
            self._chain, line = _ledger.extend(self._chain, stored.rpartition(_ledger.CHAIN_KEY)[0])
            if stored != line + "\n":
                raise ValueError(f"the ledger in {self.folder} lacks step {step}, or it is damaged")
            yield line

    def _start_reporter(self, coordinator: Client | str, layout: Layout) -> Reporter:
        client = Client(coordinator, wait=600) if isinstance(coordinator, str) else coordinator
        model = OwnModel(
            parameters=layout.parameters,
            batch_size=layout.rows,
            grain=layout.grain,
            ranks=layout.ranks,
            compared=layout.compared,
        )
        reporter = Reporter(client, self.name, model)
        for line in self._earlier_lines():
            reporter.add(line, 0, 0)
        for name, log in self._logs.items():
            for line in log.lines():
                reporter.add_to_log(name, line)
        return reporter

    def _finish(self, divergence: checks_pb2.Divergence | None, final_digests: str = "") -> None:
        if self._closed:
            return
        self._closed, self._weights = True, None
        atexit.unregister(self.close)
        try:
            if self._file and self.folder:
                with self._file:  # Its lock lasts until the folder is complete.
                    os.fsync(self._file.fileno())
                    sync(self.folder)
                    if final_digests:
                        write_whole(self.folder / FINAL_DIGESTS, final_digests)
        finally:
            if self._reporter:
                self._reporter.close(divergence, final_digests)


def _number(name: str, value: Any) -> float | None:
    try:
        if isinstance(value, str | bytes):
            raise TypeError
        number = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"the scalar {name!r} must be one number, not {value!r:.40}") from None
    return number if math.isfinite(number) else None


def _named(weights: Any) -> Mapping[str, Any]:
    """A pytree's arrays have the names that the ledger gives them."""
    jax = sys.modules.get("jax")
    if jax is not None and any(isinstance(one, jax.Array) for one in jax.tree.leaves(weights)):
        weights = jax.device_get(weights)  # They may lie on several devices.
    if isinstance(weights, Mapping) and all(hasattr(one, "shape") for one in weights.values()):
        return {str(name): array for name, array in weights.items()}
    if jax is None:
        raise TypeError("weights must be a mapping of names to arrays, or with JAX a pytree")
    return {
        jax.tree_util.keystr(path, simple=True, separator=".") or "params": array
        for path, array in jax.tree.leaves_with_path(weights)
    }
