"""Gradients that do not depend on the number of devices."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from samesum import _environment
from samesum._errors import Divergence
from samesum._ledger import Summary
from samesum._run import Layout, Run
from samesum.jax import _agreement
from samesum.jax._collectives import sum_across
from samesum.jax._floats import DOUBLE, SINGLE, Format, format_for, narrow, widen
from samesum.jax._keys import fold_keys_in, is_key, warn_of_shared_keys
from samesum.jax._pool import VARIABLE, check_pinned

_RECORDING = threading.Lock()


@dataclass(frozen=True)
class Shares:
    """Every device runs the same program, so each gets `blocks` whole subtrees of `block` grains.
    Those past the last grain are -0, which leaves the tree's bits as they are.
    """

    block: int
    blocks: int

    @staticmethod
    def of(grains: int, devices: int) -> "Shares":
        share = -(-grains // devices)
        # The largest subtrees that leave no device with a quarter more than its share.
        block = 1 << (share - 1).bit_length()
        while -(-share // block) * block > 1.25 * share:
            block //= 2
        return Shares(block, -(-share // block))

    @property
    def grains(self) -> int:
        return self.block * self.blocks


def _fold(form: Format, shares: Shares, size: int, leaf_of: Callable[[Array], Array]) -> Array:
    """The sums of a device's subtrees. It holds one partial sum for each level."""

    def push(index: Array, stack: Array) -> Array:
        within = index % shares.block
        top = index // shares.block + lax.population_count(within)
        merges = lax.population_count(within ^ (within + 1)) - 1
        total = lax.fori_loop(
            0, merges, lambda i, right: form.add(stack[top - 1 - i], right), leaf_of(index)
        )
        return stack.at[top - merges].set(total)

    stack = form.word(jnp.zeros((shares.blocks + shares.block.bit_length() - 1, size), jnp.uint32))
    # A loop that XLA could count would be unrolled for one grain, and compiled in another way.
    count = lax.optimization_barrier(jnp.int32(shares.grains))
    return lax.fori_loop(jnp.int32(0), count, push, stack)[: shares.blocks]  # type: ignore[no-any-return]


def _stored(array: Array) -> Array:
    """On one device XLA would fuse the sum into the caller's update, which then rounds differently.
    On the CPU a barrier does not stop that, but a loop that it cannot count does.
    """
    once = lax.optimization_barrier(jnp.int32(1))
    result: Array = lax.fori_loop(jnp.int32(0), once, lambda *_: array, jnp.zeros_like(array))
    return result


def _record(
    run: Run, layout: Layout, loss: Any, start: Sequence[Any], gradients: Sequence[Any]
) -> None:
    def summaries(arrays: Sequence[Any]) -> dict[str, Summary]:
        return dict(zip(layout.parameters, map(Summary.of, arrays), strict=True))

    run._record(layout, float(np.float32(loss)), summaries(start), summaries(gradients))


def _record_divergence(run: Run | None, layout: Layout, error: Divergence) -> None:
    """Each of a process's devices comes here."""
    with _RECORDING:
        if run and not run._closed:
            error.step = run.step + 1
            run._diverge(layout, error)


def _describe(devices: Sequence[Any]) -> dict[str, object]:
    found = _environment.describe(("jax", "jaxlib", "flax", "optax"), (VARIABLE, "XLA_FLAGS"))
    return found | {"device": devices[0].device_kind}


def _mesh_for(arrays: Any, devices: Sequence[Any] | None) -> Any:
    """The one that the caller works on, if there is any."""
    meshes = [jax.sharding.get_abstract_mesh()]
    meshes += [jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arrays)]
    own = Mesh(np.array(jax.devices() if devices is None else devices), ("samesum_grains",))
    mesh = next((one for one in meshes if not one.empty), own)
    if AxisType.Manual in mesh.axis_types:
        raise ValueError("value_and_grad spreads the batch by itself; call it outside shard_map")
    if devices is not None and mesh.size != len(devices):
        raise ValueError(f"the arrays lie on {mesh.size} devices, not on the {len(devices)} given")
    return mesh


def _whole(mesh: Any, array: Array) -> Array:
    """On every device. Left open, XLA would shard the caller's own sums over the same array."""
    everywhere = NamedSharding(mesh, PartitionSpec())
    if AxisType.Explicit in mesh.axis_types:
        array = jax.sharding.reshard(array, everywhere)
    if AxisType.Auto in mesh.axis_types:
        array = lax.with_sharding_constraint(array, everywhere)
    return array


@dataclass(frozen=True)
class _Step:
    """One call, as each device runs it."""

    differentiate: Callable[..., Any]
    has_aux: bool
    grain: int
    rows: int
    axes: tuple[str, ...]
    shares: Shares
    mean: bool
    fold_keys: bool

    def on_grain(self, params: Any, batch: Any, shared: dict[str, Any], index: Any) -> Any:
        batch = jax.tree.map(lambda x: x if x.ndim else jax.random.fold_in(x, index), batch)
        return self.differentiate(params, *batch, **fold_keys_in(shared, index, self.fold_keys))

    def shapes(self, params: Any, batch: Any, shared: dict[str, Any]) -> Any:
        def for_rows(count: int) -> Any:
            part = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct((count, *x.shape[1:]), x.dtype) if x.ndim else x,
                batch,
            )
            return jax.eval_shape(self.on_grain, params, part, shared, 0)

        count = min(self.grain, self.rows)
        result = for_rows(count)
        if self.has_aux and jax.tree.leaves(result) != jax.tree.leaves(for_rows(2 * count)):
            raise ValueError(
                "aux is added up over the grains, so it cannot have a value for each row"
            )
        return result

    def on_device(self, params: Any, batch: Any, shared: dict[str, Any]) -> Any:
        shapes, structure = jax.tree.flatten(self.shapes(params, batch, shared))
        types = [x.dtype if jnp.issubdtype(x.dtype, jnp.inexact) else jnp.float32 for x in shapes]
        form = DOUBLE if DOUBLE in [format_for(dtype) for dtype in types] else SINGLE
        wide = jnp.float64 if form is DOUBLE else jnp.float32
        ends = np.cumsum([one.size for one in shapes])
        size, first = int(ends[-1]), lax.axis_index(self.axes) * self.shares.grains

        def leaf(count: int, index: Array) -> Array:
            if count == 0:
                return jnp.full(size, form.negative_zero)
            part = jax.tree.map(
                lambda x: lax.dynamic_slice_in_dim(x, index * self.grain, count) if x.ndim else x,
                batch,
            )
            weights, part = lax.optimization_barrier((params, part))
            results = lax.optimization_barrier(self.on_grain(weights, part, shared, index))
            arrays = [x.astype(wide).ravel() for x in jax.tree.leaves(results)]
            return jnp.concatenate([widen(x * count if self.mean else x) for x in arrays])

        def leaf_of(index: Array) -> Array:
            # A whole grain, the batch's short last one, or none.
            whole, rest = divmod(self.rows, self.grain)
            kinds = [partial(leaf, count) for count in (self.grain if whole else 0, rest, 0)]
            chosen: Array = lax.switch(
                jnp.clip(first + index - whole + 1, 0, 2), kinds, first + index
            )
            return chosen

        sums = narrow(_fold(form, self.shares, size, leaf_of), wide)
        total = sum_across(sums, self.axes, divisor=self.rows if self.mean else 1)
        parts = jnp.split(_stored(total), ends[:-1])
        arrays = [
            x.astype(dtype).reshape(one.shape)
            for x, dtype, one in zip(parts, types, shapes, strict=True)
        ]
        return jax.tree.unflatten(structure, arrays)


def value_and_grad(
    loss: Callable[..., Any],
    *,
    grain: int,
    has_aux: bool = False,
    devices: Sequence[Any] | None = None,
    run: Run | None = None,
    reduction: Literal["mean", "sum"] = "mean",
    static_argnames: str | Sequence[str] = (),
    fold_keys: bool | None = None,
) -> Callable[..., Any]:
    """Like jax.value_and_grad, for a `loss(params, *batch)` that is a mean over the batch's rows,
    or with `reduction="sum"` their sum. So is `aux`.

    The result spreads the grains over the mesh of its arguments, or else over `devices`, and adds
    them in the fixed tree. Arrays that are given by keyword reach every grain whole, and those in
    `static_argnames` may be any hashable values. `key` becomes a key for each grain, as does a key
    in `batch`, and with `fold_keys` one under any other keyword.
    """
    if grain < 1:
        raise ValueError(f"grain must be at least 1, not {grain}")
    if reduction not in ("mean", "sum"):
        raise ValueError(f'reduction must be "mean" or "sum", not {reduction!r}')
    static = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
    check_pinned(jax.devices() if devices is None else devices)
    differentiate = jax.value_and_grad(loss, has_aux=has_aux)
    ledger = run if jax.process_index() == 0 else None
    if ledger:
        ledger._open_ledger()  # XLA would bury an error in its own.

    @partial(jax.jit, static_argnames=tuple(static))
    def spread(params: Any, *batch: Any, **keywords: Any) -> Any:
        shared = {name: value for name, value in keywords.items() if name not in static}
        fixed = partial(differentiate, **{name: keywords[name] for name in static & set(keywords)})
        if fold_keys is None:
            warn_of_shared_keys(shared)
        shapes = [x.shape for x in jax.tree.leaves(batch) if x.ndim or not is_key(x)]
        if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in [(), (0,)]:
            raise ValueError(
                f"the batch's arrays need one number of rows, unlike {shapes}; "
                "pass others by keyword"
            )
        rows, mesh = shapes[0][0], _mesh_for((params, batch, shared), devices)
        shares = Shares.of(-(-rows // grain), mesh.size)
        axes, mean = tuple(mesh.axis_names), reduction == "mean"
        step = _Step(fixed, has_aux, grain, rows, axes, shares, mean, bool(fold_keys))
        names = [
            jax.tree_util.keystr(path, simple=True, separator=".") or "params"
            for path, _ in jax.tree.leaves_with_path(params)
        ]
        environment = _describe(devices or jax.devices()) | {"grain": grain} if ledger else {}
        layout = Layout(names, rows, grain, mesh.size, jax.process_count() > 1, environment)

        def on_device(params: Any, batch: Any, shared: dict[str, Any]) -> Any:
            results = step.on_device(params, batch, shared)
            if jax.process_count() > 1:
                # After the results, so that no process stops before the others have theirs.
                arrays = {"params": params, "batch": batch, "keywords": shared}
                after, _ = lax.optimization_barrier((arrays, results))
                _agreement.compare(after, axes, partial(_record_divergence, ledger, layout))
            return results

        # With its checks on, shard_map would add up the gradients of shared weights by itself.
        on_devices = jax.shard_map(
            on_device,
            mesh=mesh,
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(),
            check_vma=False,
        )
        results = on_devices(*jax.tree.map(partial(_whole, mesh), (params, batch, shared)))
        value, gradients = jax.tree.map(partial(_whole, mesh), results)
        if run is not None:
            start, slopes = jax.tree.leaves(params), jax.tree.leaves(gradients)
            jax.debug.callback(
                partial(_record, run, layout), value[0] if has_aux else value, start, slopes
            )
        return value, gradients

    return spread
