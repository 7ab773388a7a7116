"""What users call."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, NoReturn, overload
from weakref import WeakValueDictionary

import torch
import torch.distributed as dist
from torch import Tensor, nn

from samesum._errors import Divergence
from samesum._ledger import Summary
from samesum._majority import dissent
from samesum._run import Layout, Run
from samesum.torch._grains import environment, metrics, non_finite, whole_batch
from samesum.torch._grains.batches import Batch, Path, WholeBatch
from samesum.torch._grains.cross_entropies import NOTING
from samesum.torch._grains.generators import Generators, number_for
from samesum.torch._grains.leaves import Leaves
from samesum.torch._grains.means import RECIPE, Mean
from samesum.torch._grains.passes import Passes
from samesum.torch._grains.peers import Peers
from samesum.torch._grains.sharded_step import ShardedStep
from samesum.torch._grains.shards import Shards, is_shard, local
from samesum.torch._grains.step import Outcome, Step, summary_of
from samesum.torch._grains.sums import Sums
from samesum.torch._grains.whole_batch import Verdict
from samesum.torch._portable import current as current_portable

Reduction = Literal["mean", "sum"]
OnNonFinite = Literal["warn", "stop", "skip", "ignore"]
ON_NON_FINITE = ("warn", "stop", "skip", "ignore")


class Grains:
    """Takes the place of DistributedDataParallel, and of FSDP's sums under `fully_shard`.

    A batch is cut into grains of `grain` rows. Each rank runs `model` on its share of them, one at
    a time, and their gradients are added in the fixed tree.

    `seed` seeds each grain's random numbers. PyTorch uses `threads` from here on, unless that is
    under `portable`. `audit` is the chance that a grain is run twice. `per_grain` says that the
    loss is meant to be taken within each grain, so that it is not checked against the whole batch.
    With `sparse`, sparse embeddings get sparse gradients. docs/grains.md has the rest.
    """

    def __init__(
        self,
        model: nn.Module,
        grain: int,
        *,
        seed: int | None = None,
        threads: int = 1,
        group: dist.ProcessGroup | None = None,
        run: Run | None = None,
        audit: float = 0.01,
        per_grain: bool = False,
        on_non_finite: OnNonFinite = "warn",
        sparse: bool = False,
    ) -> None:
        if grain < 1:
            raise ValueError(f"grain must be at least 1, not {grain}")
        if not 0 <= audit <= 1:
            raise ValueError(f"audit must be from 0 to 1, not {audit}")
        if on_non_finite not in ON_NON_FINITE:
            raise ValueError(
                f"on_non_finite must be one of {', '.join(ON_NON_FINITE)}, not {on_non_finite!r}"
            )
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise TypeError(
                "Grains takes the place of DistributedDataParallel; give it the bare model"
            )
        self.model, self.grain, self.seed, self.threads = model, int(grain), seed or 0, threads
        self.audit, self.per_grain = audit, per_grain
        self.on_non_finite, self.sparse = on_non_finite, sparse
        self.step = run.step if run else 0  # The last one taken. It seeds the next.
        self.repeating = False  # Whether the loss is being called on rows that it has had before.
        self._run, self._peers = run, Peers(group)
        self._reads_digests = bool(run) or self._peers.size > 1  # Of weights and gradients.
        self._torch_seed = torch.initial_seed()
        self._outcomes: list[Outcome] = []  # Of the last step.
        self._sums: Sums | None = None
        self._lists_of_rows: dict[Path, bool] = {}
        self._strangers: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
        # What has yet to be looked at, once.
        self._seed_unchecked = seed is None
        self._unaudited = self._unchecked = self._was_finite = True
        # The most that has been checked. See `Step`.
        self._uneven_terms = self._uneven_assumptions = 1e-6
        self._shards = Shards.of(model, self._peers)
        if self._shards and sparse:
            raise ValueError("sparse=True does not go with fully_shard")
        # Only for a ledger is it worth gathering each shard to hash it.
        self._gathers_shards = bool(self._shards) and any(self._peers.gather(lambda: bool(run)))
        if run and not self._shards:  # One rank alone could not gather the final weights.
            run._watch(self._state)
        self._pin_threads()
        for name, tensor in self._state().items():
            if self._shards and is_shard(tensor):
                continue
            if type(tensor.data) is not Tensor:
                raise TypeError(
                    f"{name} is a {type(tensor.data).__name__}; each rank needs the whole model, "
                    "or one under fully_shard"
                )
            self._peers.broadcast(tensor)

    @torch.no_grad()
    def clip_grad_norm_(self, max_norm: float) -> Tensor:
        """As `torch.nn.utils.clip_grad_norm_` on the whole model, and with its bits. That one adds
        a sharded model's squares in an order that follows the ranks.
        """
        gradients = [(p, local(p.grad)) for p in self.model.parameters() if p.grad is not None]
        if not gradients:
            return torch.tensor(0.0)
        shards = self._shards
        norms = [
            torch.linalg.vector_norm(shards.whole(p, x) if shards else x) for p, x in gradients
        ]
        total: Tensor = torch.linalg.vector_norm(torch.stack(norms))
        factor = (max_norm / (total + 1e-6)).clamp(max=1.0)
        for _, gradient in gradients:
            gradient.mul_(factor)
        return total

    def state_dict(self) -> dict[str, int]:
        """What a checkpoint needs, beside the model's and the optimizer's."""
        return {"step": self.step, "grain": self.grain, "seed": self.seed}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """A `run` that has yet to record anything goes on after the same step."""
        for name in ("grain", "seed"):
            if state[name] != getattr(self, name):
                raise ValueError(
                    f"the checkpoint has a {name} of {state[name]}, not {getattr(self, name)}. To "
                    "go on with other bits than that run would have had, set only `step`"
                )
        self.step = state["step"]
        if self._run:
            self._run._resume_after(self.step)

    @overload
    def backward(
        self, loss: Callable[..., Tensor | Mean], *batch: Any, reduction: Reduction = "mean"
    ) -> Tensor: ...

    @overload
    def backward(
        self,
        loss: Callable[..., tuple[Tensor | Mean, Mapping[str, Any]]],
        *batch: Any,
        reduction: Reduction = "mean",
    ) -> tuple[Tensor, dict[str, Tensor]]: ...

    def backward(self, loss: Callable[..., Any], *batch: Any, reduction: Reduction = "mean") -> Any:
        """Adds the gradients of the batch's loss to each parameter's `grad`, and returns that loss.

        `batch` is the whole batch, the same on all ranks, or what a `GrainLoader` has given. `loss`
        gets a grain's rows of it, and returns their mean loss, or with `reduction="sum"` their sum.
        If it returns a dict of metrics too, so does this. An error on any rank is raised on all.
        """
        threads = self._pin_threads()
        rows, leaves, start = self._prepare(batch, reduction)
        layout = self._layout(rows, leaves)
        if self._sums is None or (self._sums.shapes, self._sums.device) != (
            leaves.shapes,
            leaves.device,
        ):
            travel = self._peers.size > 1 and not self._shards
            self._sums = Sums(leaves.shapes, leaves.device, travel)
        self._compare(layout, lambda: self._inputs(rows, start, reduction, threads))

        versions = {name: p._version for name, p in self.model.named_parameters()}
        notes = [rows.doubt] if isinstance(rows, WholeBatch) and rows.doubt else []
        mean = reduction == "mean"
        with (
            leaves.isolated(),
            Generators(leaves.device) as generators,
            NOTING.held() if mean else nullcontext(),
            torch.enable_grad(),
        ):
            key = (self.seed, self.step + 1)
            passes = Passes(
                loss, rows, leaves, generators, key, mean, self._strangers, self._shards
            )
            parts = passes, self._peers, self._sums, self._audited(rows.grains)
            step = ShardedStep(*parts, self._shards) if self._shards else Step(*parts)
            step.run(count_cross_entropies=True, watch_generators=self._seed_unchecked)
            self._peers.gather(lambda: self._refuse_changes(start, versions))
            with self._repeats():
                if step.counted_wrongly:
                    step.run(count_cross_entropies=False, watch_generators=False)
                self._audit(step, layout)
                notes += self._check(step, passes)
                totals = step.totals()
                wanted = self._reads_digests or non_finite.may_be_among(totals.gradients.values())
                found = self._summaries(totals.gradients) if wanted else {}
                self._compare(layout, lambda: _digests(found, "gradient of "))
                value = totals.loss.item()
                finite = math.isfinite(value) and not any(any(x.non_finite) for x in found.values())
                if self._shards:
                    own = [summary_of(x).non_finite for x in totals.gradients.values()]
                    finite = all(self._peers.gather(lambda: finite and not any(map(any, own))))
                trouble = "" if finite else self._trace(step, passes)
        reported = [one.metrics for one in step.outcomes if one.metrics is not None]
        numbers = metrics.of_batch(reported, leaves.device)

        found = {name: found[name] for name in leaves.parameters if name in found}
        self._peers.on_first(lambda: self._record(layout, value, start, found, numbers))
        self.step, self._was_finite, self._outcomes = self.step + 1, finite, step.outcomes
        if not finite and self.on_non_finite == "stop":
            raise FloatingPointError(trouble)
        if finite or self.on_non_finite != "skip":
            leaves.apply(totals)
        for note in filter(None, [*notes, self._unused_seed(step), trouble]):
            warnings.warn(note, stacklevel=2)
        return (totals.loss, numbers) if reported else totals.loss

    def _state(self) -> dict[str, Tensor]:
        return dict([*self.model.named_parameters(), *self.model.named_buffers()])

    def _summaries(self, tensors: Mapping[str, Tensor]) -> dict[str, Summary]:
        """Of whole tensors, named as the model's. Shards count only if they are gathered."""
        if self._shards is None:
            return {name: summary_of(x) for name, x in tensors.items()}
        state = self._state()
        return {
            name: summary_of(self._shards.whole(state[name], local(x)))
            for name, x in tensors.items()
            if self._gathers_shards or not is_shard(state[name])
        }

    def _pin_threads(self) -> int | None:
        """Returns their number, if the bits follow it."""
        if current_portable() is not None:
            return None
        torch.set_num_threads(self.threads)
        return self.threads

    @contextmanager
    def _repeats(self) -> Iterator[None]:
        self.repeating = True
        try:
            yield
        finally:
            self.repeating = False

    def _prepare(
        self, arguments: tuple[Any, ...], reduction: str
    ) -> tuple[Batch, Leaves, dict[str, Summary]]:
        """The batch, the layout of a leaf, and the digests of the model's state."""
        prepared = []

        def prepare() -> None:
            if reduction not in ("mean", "sum"):
                raise ValueError(f'reduction must be "mean" or "sum", not {reduction!r}')
            if len(arguments) == 1 and isinstance(arguments[0], Batch):
                batch = arguments[0]
            else:
                batch = WholeBatch(arguments, self.grain, self._lists_of_rows)
            if batch.grain != self.grain:
                raise ValueError(f"the loader's grain is {batch.grain}, not {self.grain}")
            prepared.append((batch, Leaves(self.model, self.sparse)))

        if self._shards:
            self._shards.reshard()
        self._peers.gather(prepare)
        state = self._state() if self._reads_digests else dict(self.model.named_buffers())
        return *prepared[0], self._summaries(state)

    def _layout(self, batch: Batch, leaves: Leaves) -> Layout:
        settings = {"grain": self.grain, "seed": self.seed, "torch.manual_seed": self._torch_seed}
        found = environment.describe(leaves.device) | settings if self._run else {}
        ranks = self._peers.size
        return Layout(list(leaves.parameters), batch.rows, self.grain, ranks, ranks > 1, found)

    def _inputs(
        self, batch: Batch, start: dict[str, Summary], reduction: str, threads: int | None
    ) -> dict[str, int]:
        trained = [name for name, p in self.model.named_parameters() if p.requires_grad]
        settings = [reduction, float(self.audit), self.per_grain, self.on_non_finite, self.sparse]
        return {
            **_digests(start),
            **batch.digests(),
            "step, grain, seed or threads": number_for(self.step, self.grain, self.seed, threads),
            "the other arguments of Grains": number_for(*settings, self._unaudited),
            "which parameters are trained": number_for(*trained),
        }

    def _refuse_changes(self, start: dict[str, Summary], versions: dict[str, int]) -> None:
        buffers = self.model.named_buffers()
        changed = [name for name, buffer in buffers if summary_of(buffer) != start.get(name)]
        changed += [
            name for name, p in self.model.named_parameters() if p._version != versions.get(name)
        ]
        if changed:
            raise RuntimeError(
                "the forward pass changes the model, which would follow the ranks: "
                f"{', '.join(changed)}. Only the running statistics of normalization layers are "
                "synchronised"
            )

    def _compare(self, layout: Layout, digests: Callable[[], dict[str, int]]) -> None:
        table = self._peers.gather(digests) if self._peers.size > 1 else []
        for name in dict.fromkeys(name for row in table for name in row):
            if found := dissent([row.get(name) for row in table], "rank"):
                text = f'the ranks differ in "{name}"; {found.text}'
                self._diverge(layout, text, name, found.member)

    def _diverge(self, layout: Layout, text: str, tensor: str, rank: int | None) -> NoReturn:
        error = Divergence(f"step {self.step + 1}: {text}")
        error.step, error.tensor, error.rank = self.step + 1, tensor, rank
        # All wait for the record, since a launcher ends all ranks once one has raised.
        self._peers.on_first(lambda: self._run._diverge(layout, error) if self._run else None)
        raise error

    def _audited(self, grains: int) -> set[int]:
        def drawn(index: int) -> bool:
            return number_for("audit", self.seed, self.step + 1, index) < self.audit * 2**64

        always = {0, grains - 1} if self.audit and self._unaudited else set()
        return always | set(filter(drawn, range(grains)))

    def _audit(self, step: Step, layout: Layout) -> None:
        if difference := step.audit():
            index, name = difference
            tensor = f"gradient of {name}" if name in layout.parameters else name or "loss"
            owner = step.owner_of(index)
            text = (
                f'grain {index} gave another "{tensor}" when rank {step.auditor_of(index)} '
                f"repeated it than on rank {owner}, so the run would follow the number of ranks. "
                "Look for state that Grains cannot see, such as a counter or a generator of the "
                "model's own; for kernels that need torch.use_deterministic_algorithms(True); or "
                "for unlike or faulty hardware"
            )
            self._diverge(layout, text, tensor, None)
        self._unaudited = False

    def _check(self, step: Step, passes: Passes) -> list[str]:
        """Against the whole batch: the first step with several grains, and each in which a wrong
        mean would show twice as much as in those before. Returns warnings.
        """
        suspect = step.uneven_terms > 2 * self._uneven_terms
        assumes = step.uneven_assumptions > 2 * self._uneven_assumptions
        if self.per_grain or len(step.outcomes) < 2 or not (self._unchecked or suspect or assumes):
            return []
        weights = [one.weight for one in step.outcomes]
        portable = current_portable()
        rounds = portable is not None and portable.precision != "float32"
        room = min(self._peers.gather(lambda: whole_batch.room_on(passes.leaves.device)))
        check = partial(whole_batch.check, self.model, passes, weights, rounds, room)
        # Under FSDP no rank can take a pass alone.
        finding = self._peers.gather(check)[0] if self._shards else self._peers.on_first(check)
        verdict, head = finding.verdict, f"step {self.step + 1}: {finding.text}"
        meant = "If the loss is meant to be taken within each grain, pass per_grain=True"
        if verdict is Verdict.WRONG_WEIGHTS or (suspect and verdict is Verdict.COUPLED):
            what = "its labels" if step.uneven_assumptions else "the rows"
            raise ValueError(f"{head}: the loss is not a mean over {what}. {RECIPE}. {meant}")
        first, self._unchecked = self._unchecked, False
        # Where nothing can be compared, trying again would only repeat the warning.
        unknown = verdict is Verdict.UNKNOWN
        self._uneven_terms = (
            1 if unknown and suspect else max(self._uneven_terms, step.uneven_terms)
        )
        self._uneven_assumptions = max(self._uneven_assumptions, step.uneven_assumptions)
        if not (first or suspect):
            return []
        if verdict is Verdict.WRONG_REDUCTION:
            return [f'{head}: pass reduction="{"sum" if passes.mean else "mean"}" for this loss']
        if verdict is Verdict.COUPLED:
            return [
                f"{head}: the loss couples rows, or is a mean over only some of them (see "
                f"samesum.torch.Mean). {meant}"
            ]
        if unknown and suspect:
            return [
                f"step {self.step + 1}: the loss has cross-entropies whose counts do not go with "
                f"the rows, so its gradient is probably not the whole batch's. {RECIPE}. {meant}"
            ]
        return [f"{head}. {meant}"] if unknown and finding.text else []

    def _trace(self, step: Step, passes: Passes) -> str:
        """What to say of a non-finite step. Of several in a row, only the first is traced."""
        policy = self.on_non_finite
        if policy == "ignore" or not (self._was_finite or policy == "stop"):
            return ""
        counted = [index for index in step.to_trace if step.outcomes[index].weight]
        sources = self._peers.gather(lambda: non_finite.first_source(self.model, passes, counted))
        empty = not any(one.weight for one in step.outcomes)
        otherwise = "since the loss is a mean over nothing" if empty else "in the sum of the grains"
        then = {"warn": 'on_non_finite="skip" would keep it from the weights'}.get(
            policy, "The step gives no gradients"
        )
        source = next(filter(None, sources), otherwise)
        return f"step {self.step + 1}: a NaN or an infinity arises {source}. {then}"

    def _unused_seed(self, step: Step) -> str:
        unchecked, self._seed_unchecked = self._seed_unchecked, False
        if not (unchecked and step.drew and self.seed == 0 and torch.initial_seed() != 0):
            return ""
        return (
            "the grains' random numbers, as for dropout, follow Grains(seed=...), which is 0 since "
            "none was given, and not torch.manual_seed"
        )

    def _record(
        self,
        layout: Layout,
        loss: float,
        start: dict[str, Summary],
        gradients: dict[str, Summary],
        numbers: dict[str, Tensor],
    ) -> None:
        if self._run:
            self._run._record(layout, loss, start, gradients)
            self._run.log({name: one for name, one in numbers.items() if one.numel() == 1})


def _digests(summaries: dict[str, Summary], prefix: str = "") -> dict[str, int]:
    return {prefix + name: one.digest for name, one in summaries.items()}
