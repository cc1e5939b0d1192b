"""A checked and planned list of steps, which runs in series or over streams."""

import bisect
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from torch import Tensor

from ...calls.tensors import by_storage, extent
from ...devices.protocol import Device
from ...devices.streams import Event
from ...errors import InputError, unknown
from .planning import HOST, Access, plan
from .step import Data, Step, listed

Values = dict[str, Any]
_Start = Callable[[int, Callable[[], Values]], Future[Values]]  # launches the step with this index


class Schedule:
    """Runs a list of steps on their streams, passing named values from one to the next."""

    def __init__(self, steps: Sequence[Step], inputs: Mapping[str, Any]) -> None:
        self.steps = list(steps)
        self._inputs = dict(inputs)
        _check(self.steps, set(inputs))
        pieces = _memory_pieces(self.tensors("reads", "writes"))

        def data(items: Data | Sequence[Data]) -> list[Hashable]:
            keys = (x if isinstance(x, str) else id(x) for x in listed(items))
            return [piece for key in keys for piece in pieces.get(key, [key])]

        uses = [Access(s.label, s.stream_name, data(s.reads), data(s.writes)) for s in self.steps]
        self.plan = plan(uses)
        self._outputs = [[x for x in listed(s.writes) if isinstance(x, str)] for s in self.steps]
        self._arguments = [step.arguments for step in self.steps]

    def tensors(self, *fields: str) -> list[Tensor]:
        items = (x for step in self.steps for field in fields for x in listed(getattr(step, field)))
        return [item for item in items if isinstance(item, Tensor)]

    def run_in_series(self) -> Values:
        return self._run(lambda index, call: _settled(call()))

    def run(self, device: Device, spans: list[tuple[Any, Any]] | None = None) -> Values:
        """With `spans`, each step's start and end are added: events, or times for a host step."""
        pool = device.streams
        events = dict[int, Event]()
        streams = {s.stream: pool[s.stream] for s in self.plan.steps if s.stream != HOST}

        def start(index: int, call: Callable[[], Values]) -> Future[Values]:
            step = self.plan.steps[index]
            stream = streams.get(step.stream)
            for earlier in step.waits_for:
                if stream:
                    stream.wait_event(events[earlier])
                else:
                    events[earlier].synchronize()
            stamp: Callable[[], Any] = stream.record_event if stream else device.now
            began = stamp() if spans is not None else None
            future = stream.launch(call) if stream else _settled(call())
            if stream and step.records_event:
                events[index] = stream.record_event()
            if spans is not None:
                spans.append((began, stamp()))
            return future

        pool._fork()
        return self._run(start, finish=pool._join)

    def _run(self, start: _Start, finish: Callable[[], None] = lambda: None) -> Values:
        latest = dict.fromkeys(self._inputs, _settled(self._inputs))
        # All are held to the end: memory freed sooner could be reused while a stream reads it.
        futures = []
        try:
            for index, arguments in enumerate(self._arguments):
                sources = {x: latest[x] for x in arguments if isinstance(x, str)}
                futures.append(start(index, self._call(index, sources)))
                latest |= dict.fromkeys(self._outputs[index], futures[-1])
        finally:
            finish()
        return {name: future.result()[name] for name, future in latest.items()}

    def _call(self, index: int, sources: Mapping[str, Future[Values]]) -> Callable[[], Values]:
        step = self.steps[index]
        names = self._outputs[index]
        arguments = self._arguments[index]

        def call() -> Values:
            given = (sources[x].result()[x] if isinstance(x, str) else x for x in arguments)
            value = step.fn(*given)
            if len(names) < 2 or value is None:  # a name may be a mere label for a closure's data
                return dict.fromkeys(names, value)
            if not isinstance(value, tuple | list) or len(value) != len(names):
                raise InputError(f"step {step.label!r} must return a value for each of {names}")
            return dict(zip(names, value, strict=True))

        return call


def _settled(values: Values) -> Future[Values]:
    future: Future[Values] = Future()
    future.set_result(values)
    return future


def _check(steps: list[Step], provided: set[str]) -> None:
    if not steps:
        raise InputError("there are no steps; give a list of Step(fn, reads=, writes=)")
    for index, step in enumerate(steps):
        if not isinstance(step, Step) or not callable(step.fn):
            raise InputError(f"step {index} must be a Step with a callable, got {step!r:.60}")
        which = f"step {index} ({step.label})"
        for data in (*listed(step.reads), *listed(step.shapes), *listed(step.writes)):
            if not isinstance(data, str | Tensor):
                raise InputError(f"{which}: expected tensors or names, got {data!r:.60}")
        for name in (*listed(step.reads), *listed(step.shapes)):
            if isinstance(name, str) and name not in provided:
                raise InputError(
                    f"{which} reads what nothing provides. Write it in an "
                    f"earlier step, or give it in inputs=: {unknown('name', name, provided)}"
                )
        provided.update(x for x in listed(step.writes) if isinstance(x, str))


def _memory_pieces(tensors: list[Tensor]) -> dict[Hashable, list[Hashable]]:
    """Each tensor's memory, cut where another begins or ends. Overlapping views share a piece."""
    pieces: dict[Hashable, list[Hashable]] = {}
    for storage, group in enumerate(by_storage(tensors)):
        extents = list(map(extent, group))
        cuts = sorted({edge for edges in extents for edge in edges})
        for tensor, edges in zip(group, extents, strict=True):
            first, last = (bisect.bisect_left(cuts, edge) for edge in edges)
            pieces[id(tensor)] = [(storage, piece) for piece in range(first, last)]
    return pieces
