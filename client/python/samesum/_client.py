"""The coordinator's API. proto/samesum/v1/coordinator.proto says what each call does."""

import re
import shutil
import tempfile
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from samesum import _chunks, _generation
from samesum._arrays import Op, op_number
from samesum._connection import Connection, File
from samesum._files import sync
from samesum._generation import Generated
from samesum._job import LayersWithWeights, parse_job
from samesum.v1 import coordinator_pb2 as api
from samesum.v1.job_pb2 import Job
from samesum.v1.step_pb2 import Evaluation, StepResult

RUN_FILE = re.compile(r"(checkpoints/|batches/)?\w[\w.-]*")
LARGEST_MESSAGE = 4 << 20


class Client:
    """Thread-safe: to pipeline steps, submit them from several threads.

    A call that finds no coordinator, or loses it, is made again for up to `wait` seconds, and takes
    effect once. `timeout` bounds each call but `watch`. The token and the TLS files default to the
    SAMESUM_ variables that the commands read.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:7600",
        *,
        wait: float = 60,
        timeout: float = 3600,
        token: str | None = None,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        insecure: bool = False,
    ) -> None:
        self._connection = Connection(
            address, wait, timeout, token, tls_ca, tls_cert, tls_key, insecure
        )

    def _ask(self, name: str, request: Any, arrays: Mapping[str, Any] | None = None) -> Any:
        (answer,) = self._send(name, request, arrays, list)
        return answer

    def _send(self, name: str, request: Any, arrays: Mapping[str, Any] | None, use: Any) -> Any:
        prepared = _chunks.prepare(arrays or {})
        return self._connection.call(name, lambda: _chunks.split(request, prepared), use)

    def _fetch(
        self, name: str, request: Any, arrays: Mapping[str, Any] | None = None
    ) -> dict[str, NDArray[Any]]:
        fetched: dict[str, NDArray[Any]] = self._send(name, request, arrays, _chunks.assemble)
        return fetched

    def create_job(
        self,
        job: Mapping[str, Any] | Job,
        name: str = "",
        *,
        audit: float | None = None,
        baseline: str = "",
        resume: str = "",
        weights: Mapping[str, Any] | None = None,
        start_from: str = "",
        sharding: Literal["automatic", "none", "state", "weights"] = "automatic",
    ) -> api.JobStatus:
        """`job` is like a job file. Its paths are relative to the coordinator's --data-root.

        It starts from `weights`, which are named as `get_weights` names them. An exported job
        brings its own, unless it names a file in `initial_weights`. With `start_from`, a job's id
        or a run folder, it starts from that run's latest weights. `sharding` says what the worker
        processes split among themselves, which changes no bit.
        """
        request = api.CreateJobRequest(
            job=job if isinstance(job, Job) else parse_job(job),
            name=name,
            audit=audit,
            baseline=baseline,
            resume=resume,
            start_from=start_from,
            sharding=sharding,
            request_id=uuid.uuid4().hex,
        )
        named = request.job.initial_weights or start_from
        if weights is None and not isinstance(job, Job) and not named:
            layers = job.get("layers")
            weights = layers.weights if isinstance(layers, LayersWithWeights) else None
        status: api.JobStatus = (
            self._ask("CreateJob", request)
            if weights is None
            else self._ask(
                "CreateJobWithWeights", api.CreateJobWithWeightsRequest(request=request), weights
            )
        )
        return status

    def run_job(self, job_id: str, last_step: int = 0) -> api.JobStatus:
        """Starts a job over the data that it names, and returns at once."""
        status: api.JobStatus = self._ask(
            "RunJob", api.RunJobRequest(job_id=job_id, last_step=last_step)
        )
        return status

    def submit_step(
        self,
        job_id: str,
        step: int,
        inputs: Any,
        targets: Any,
        segments: Any = None,
        *,
        weights: Any = None,
        return_log_probs: bool = False,
    ) -> StepResult:
        """Steps count from 1. A repeat returns the recorded result.

        Beside inputs that are tokens, `segments` numbers the texts in each row, with 0 for padding,
        and `weights` multiply each token's loss. The result's `log_probs` are the targets', flat.
        """
        optional = {"segments": segments, "weights": weights}
        batch = {"inputs": inputs, "targets": targets}
        batch |= {name: array for name, array in optional.items() if array is not None}
        request = api.SubmitStepRequest(job_id=job_id, step=step, return_log_probs=return_log_probs)
        result: StepResult = self._ask("SubmitStep", request, batch)
        return result

    def generate(self, job_id: str, prompts: Any, tokens: int, **settings: Any) -> Generated:
        """Up to so many new `tokens` for each prompt, from the job's latest weights.

        `prompts` are lists of tokens, or an array with -1 after the end of a shorter one. The
        `settings` are those of GenerateSettings, and `batch_size` and `first_row`.
        """
        request, arrays = _generation.request_for(job_id, prompts, tokens, **settings)
        rows = len(arrays["prompts"])
        whole: Generated = self._send(
            "Generate",
            request,
            arrays,
            lambda answers: _generation.joined(_generation.pieces_in(answers), rows, tokens),
        )
        return whole

    def generate_stream(
        self, job_id: str, prompts: Any, tokens: int, **settings: Any
    ) -> Generator[Generated, None, None]:
        """The same, a few tokens at a time. Closing the stream ends the generation.

        Once some have come, the loss of the coordinator is an error.
        """
        request, arrays = _generation.request_for(job_id, prompts, tokens, **settings)
        for attempt in self._connection.attempts():
            with attempt:
                requests = _chunks.split(request, arrays)
                answers = self._connection.stream("Generate", requests, self._connection.timeout)
                pieces = _generation.pieces_in(answers)
                first = next(pieces)
        with closing(answers):
            yield first
            yield from pieces

    def predict(self, job_id: str, inputs: Any) -> NDArray[Any]:
        return self._fetch("Predict", api.PredictRequest(job_id=job_id), {"inputs": inputs})[
            "outputs"
        ]

    def evaluate(self, job_id: str) -> Evaluation:
        evaluation: Evaluation = self._ask("Evaluate", api.JobRequest(job_id=job_id))
        return evaluation

    def get_weights(self, job_id: str) -> dict[str, NDArray[Any]]:
        return self._fetch("GetWeights", api.JobRequest(job_id=job_id))

    def watch(
        self, job_id: str, after_step: int = 0, *, status_only: bool = False
    ) -> Iterator[api.JobUpdate]:
        """A few updates a second, with each step once, until the job is over."""
        request = api.WatchJobRequest(job_id=job_id, after_step=after_step, status_only=status_only)
        for attempt in self._connection.attempts():
            with attempt:
                for update in self._connection.stream("WatchJob", iter([request]), None):
                    attempt.was_heard = True
                    if update.steps:
                        request.after_step = update.steps[-1].step
                    yield update

    def wait_for(self, job_id: str) -> api.JobStatus:
        """Returns once the job is finished, cancelled, non-finite or failed."""
        for update in self.watch(job_id, status_only=True):
            status = update.status
        return status

    def get_job(self, job_id: str) -> api.JobStatus:
        status: api.JobStatus = self._ask("GetJob", api.JobRequest(job_id=job_id))
        return status

    def list_jobs(self) -> list[api.JobStatus]:
        return list(self._ask("ListJobs", api.ListJobsRequest()).jobs)

    def cancel_job(self, job_id: str) -> api.JobStatus:
        status: api.JobStatus = self._ask("CancelJob", api.JobRequest(job_id=job_id))
        return status

    def list_workers(self) -> list[api.WorkerProcess]:
        return list(self._ask("ListWorkers", api.ListWorkersRequest()).processes)

    def copy_run(self, job_id: str, folder: File) -> None:
        """Copies the job's run folder to `folder`, which must be missing or empty."""
        target = Path(folder).absolute()
        if target.exists() and any(target.iterdir()):
            raise FileExistsError(f"{target} is not empty")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as draft:
            run = Path(draft, "run")
            self._send("GetRunFiles", api.JobRequest(job_id=job_id), None, lambda c: _store(c, run))
            for path in [*run.rglob("*"), run]:
                sync(path)
            run.replace(target)
        sync(target.parent)

    def reduce(
        self,
        leaves: Sequence[Any] | Mapping[int, Any],
        op: Op = "sum",
        *,
        name: str = "",
        total: int | None = None,
        timeout: float = 600,
    ) -> NDArray[Any]:
        """Calls with one `name` bring `total` leaves between them, each by its number."""
        numbered = leaves.items() if isinstance(leaves, Mapping) else enumerate(leaves)
        request = api.ReduceRequest(name=name, leaves=total or len(leaves), timeout_seconds=timeout)
        request.op = op_number(op)  # type: ignore[assignment]
        return self._fetch("Reduce", request, {str(number): leaf for number, leaf in numbered})[
            "result"
        ]

    def report_steps(self, report: api.StepsReport) -> api.JobStatus:
        """`samesum.Run` calls this for you."""
        if report.ByteSize() <= LARGEST_MESSAGE:
            answer = self._ask("ReportSteps", report)
        else:
            content = np.frombuffer(report.SerializeToString(), np.uint8)
            answer = self._ask("ReportStepsInChunks", api.ChunkedStepsReport(), {"report": content})
        status: api.JobStatus = answer
        return status

    def set_value(self, key: str, value: bytes) -> None:
        self._ask("SetValue", api.KeyValue(key=key, value=value))

    def get_value(self, key: str) -> bytes | None:
        return self._ask("GetValue", api.KeyValue(key=key)).value or None

    def close(self) -> None:
        self._connection.channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _store(chunks: Iterator[api.FileChunk], folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # What an earlier attempt has left.
    path = folder
    for chunk in chunks:
        if chunk.path:
            if not RUN_FILE.fullmatch(chunk.path):
                raise ValueError(f"{chunk.path!r} is no file of a run")
            path = folder / chunk.path
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk.data)
