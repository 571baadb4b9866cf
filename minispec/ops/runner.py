"""Calling a model's `forward` on the arrays of one KV cache, in the way that suits the backend.

On `numpy` and `cupy` that is a plain call. A tuned backend records the call once and replays it, or,
if it can't, makes the plain call too and says so.
"""

import logging
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minispec.common.errors import MinispecError
from minispec.ops.arrays import KV, Array, Rows
from minispec.ops.backend import Forward, Ops
from minispec.ops.eager import EagerOps
from minispec.ops.edits import NotRecordable, debugger_attached, edited_operations
from minispec.ops.fusion import Program
from minispec.ops.recorder import SCORED, record
from minispec.ops.tuned import TunedOps

GROWTH = 256  # the cache grows by whole steps of this many slots

Model = Any  # a Transformer, or another class with its `ops`, `config`, `layers` and `forward`


class Runner:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.passes = 0  # made so far
        self.new_prompt = False  # whether the next pass is a request's first
        self.hidden_layers: tuple[int, ...] = ()  # those whose hidden states have been asked for
        self.hidden: Array = None  # [slots, len(hidden_layers)·hidden]
        self._ops: Ops = model.ops.backend  # runs the passes, and so lays out the cache
        self._slots = 0
        self._layers = [self._new_layer(0) for _ in model.layers]
        self._programs: dict[int, tuple[Model, Program, list[bool]]] = {}  # by the model's id
        self._forget_replays()

    def prepare(self, model: Model, input_widths: Sequence[int] = ()) -> None:
        """Record the model's pass on a tuned backend, or find that it must run eagerly."""
        if not isinstance(self._ops, TunedOps) or id(model) in self._programs:
            return
        try:
            _require_unedited(model.ops)
            outputs = record(model, input_widths, self._layers_kept_by(model))
            program = Program([output.node for output in outputs], self._ops)
        except Exception as error:  # if it is a fault in the code, the eager pass will raise it again
            self._run_eagerly(_reason(error))
        else:
            self._programs[id(model)] = model, program, [output.count is SCORED for output in outputs]

    def run(self, model: Model, rows: Rows, n: int, *inputs: Array) -> Any:
        """`model.forward(rows, cache, n, *inputs)`. The model is the cache's own, or a rounded copy of it."""
        start, end = int(rows.slots[0]), int(rows.slots[-1]) + 1
        self.reserve(end)
        if self._programs and debugger_attached():
            self._run_eagerly("a debugger is attached")
        if id(model) not in self._replays:
            self.prepare(model, [array.shape[1] for array in inputs])
        self.passes += 1
        outputs = (self._replay if self._programs else self._call)(model, rows, n, inputs)
        if self._layers_kept_by(model):
            self.hidden[start:end] = outputs.pop()
        # Looking would make every step wait for a GPU, so there only a pass that reads a prompt is checked.
        look = isinstance(outputs[0], np.ndarray) or self.new_prompt or start == 0 or end - start > n + 1
        self.new_prompt = False
        if look and not bool(np.isfinite(outputs[0][:, 0]).all()):
            raise MinispecError("the model gave NaN or infinite logits: its weights are damaged, or an edit overflows")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def warm_up(self, model: Model, shapes: Iterable[tuple[int, int]], start: int) -> None:
        """Run a pass of each (rows, n) that this cache hasn't met, in the slots from `start` on."""
        shapes = sorted(shapes, reverse=True)
        self.reserve(start + shapes[0][0])
        for rows, n in shapes:
            if (id(model), rows, n) not in self._warm:
                self.run(model, model.rows([0] * rows, start), n)
                self._warm.add((id(model), rows, n))

    def reserve(self, slots: int) -> None:
        if slots <= self._slots:
            return
        self._forget_replays()
        slots, grown = (slots // GROWTH + 1) * GROWTH, 0
        try:
            if self.hidden_layers:
                self.hidden = _filled_from(self.hidden, self._new_hidden(slots, self.hidden_layers))
            for grown in range(len(self._layers)):  # a layer at a time, so that the cache never exists twice
                self._resize(grown, slots)
        except BaseException:  # out of memory, say: give back what was taken
            for i in range(grown):
                self._resize(i, self._slots)
            raise
        self._slots = slots

    def move(self, start: int, slots: list[int]) -> None:
        """Copy what is in these slots, which ascend, to the slots from `start` on."""
        if slots != list(range(start, start + len(slots))):
            self._ops.move(self._layers, slots, start)
            if self.hidden_layers:
                self.hidden[start : start + len(slots)] = self.hidden[slots]

    def keep_hidden(self, layers: tuple[int, ...]) -> None:
        """From now on keep the hidden states of these layers, in place of any others. Filled slots have none."""
        self.hidden, self.hidden_layers = self._new_hidden(self._slots, layers), layers
        self._programs.clear()
        self._forget_replays()
        self.prepare(self.model)

    def copy_from(self, source: "Runner", slots: int) -> bool:
        """Copy the first slots of another cache, and say whether it had all that this one keeps."""
        if not set(self.hidden_layers) <= set(source.hidden_layers):
            return False
        if self.hidden_layers != source.hidden_layers:
            self.keep_hidden(source.hidden_layers)
        if bool(self._programs) != bool(source._programs):  # one runs eagerly, so their layouts differ
            return False
        source.reserve(slots)
        self.reserve(slots)
        for theirs, ours in zip(source._layers, self._layers, strict=True):
            _filled_from(theirs.keys, ours.keys)
            _filled_from(theirs.values, ours.values)
        if self.hidden_layers:
            _filled_from(source.hidden, self.hidden)
        return True

    def _replay(self, model: Model, rows: Rows, n: int, inputs: tuple[Array, ...]) -> list[Array]:
        """A backend's results may have padding in front, and its next pass writes over them."""
        _, program, only_scored = self._programs[id(model)]
        if id(model) not in self._replays:
            self._replays[id(model)] = self._ops.compile(program)
        outputs = zip(self._replays[id(model)](rows, self._layers, n, *inputs), only_scored, strict=True)
        return [output[-(n if scored else len(rows.tokens)) :].copy() for output, scored in outputs]

    def _call(self, model: Model, rows: Rows, n: int, inputs: tuple[Array, ...]) -> list[Array]:
        layers, states = self._layers_kept_by(model), []
        if layers:
            rows = rows._replace(hand_out=lambda x: states.append(x.copy()))
        returned = self._ops.compile(model.forward)(rows, self._layers, n, *inputs)
        outputs = list(returned) if isinstance(returned, tuple) else [returned]
        if layers and len(states) <= max(layers):
            raise MinispecError(f"`forward` doesn't pass layer {max(layers)}'s hidden states to `rows.hand_out`")
        return [*outputs, self._ops.concatenate([states[layer] for layer in layers])] if layers else outputs

    def _run_eagerly(self, reason: str) -> None:
        """For good, and with what is in the cache."""
        backend = self._ops
        assert isinstance(backend, TunedOps)
        if reason not in backend.warnings:
            backend.warnings.add(reason)
            logging.getLogger("minispec").warning("%s, so passes run eagerly, as array code; that is slower", reason)
        self._layers, self._ops = [backend.plain_kv(kv) for kv in self._layers], self.model.ops
        self._programs.clear()
        self._forget_replays()

    def _forget_replays(self) -> None:
        """They point into the cache's arrays."""
        self._replays: dict[int, Forward] = {}
        self._warm: set[tuple[int, int, int]] = set()

    def _layers_kept_by(self, model: Model) -> tuple[int, ...]:
        return self.hidden_layers if model is self.model else ()

    def _resize(self, layer: int, slots: int) -> None:
        self._layers[layer] = KV(*map(_filled_from, self._layers[layer], self._new_layer(slots)))
        self._ops.backend.release()

    def _new_layer(self, slots: int) -> KV:
        return self._ops.new_kv(self.model.config.kv_heads, slots, self.model.config.head_dim)

    def _new_hidden(self, slots: int, layers: tuple[int, ...]) -> Array:
        return self._ops.xp.zeros((slots, len(layers) * self.model.config.hidden), np.float32)


def _filled_from(source: Array, destination: Array) -> Array:
    """Whichever axis a backend counts its slots along, the smaller array is a corner of the larger."""
    corner = tuple(slice(min(sizes)) for sizes in zip(source.shape, destination.shape, strict=True))
    destination[corner] = source[corner]
    return destination


def _require_unedited(ops: EagerOps) -> None:
    ops.edited = edited_operations(Ops)
    patched = [name for name in edited_operations(ops) if name in vars(ops) or type(ops) is not EagerOps]
    if edited := ops.edited or patched:
        raise NotRecordable(f"`ops.{edited[0]}` has been edited")
    if debugger_attached():
        raise NotRecordable("a debugger is attached")


def _reason(error: Exception) -> str:
    if isinstance(error, NotRecordable) and error.args:
        return str(error)
    frames = traceback.walk_tb(error.__traceback__)
    theirs = [(f, line) for f, line in frames if not f.f_globals.get("__name__", "").startswith("minispec.ops.")]
    where = f"line {theirs[-1][1]}, in `{theirs[-1][0].f_code.co_qualname}`," if theirs else "`forward`"
    return f"{where} needs real numbers"
