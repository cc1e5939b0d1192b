"""The `compile` check: whether torch.compile does a worse job, or Triton compiles more often."""

from ...records.finding import Finding
from ...records.metrics import CompileMetrics, Metrics, TritonCompiles
from ..evidence import Evidence
from ..reasons.call_sites import new_occurrences
from .check import NEW_OR_LOST, Check, count_growth

_LABELS = {
    "eager": "functions that fall back to eager",
    "breaks": "graph breaks",
    "recompiles": "recompiles",
    "graphs": "graphs",
}


class CompileCheck(Check):
    name = "compile"
    is_counted = True
    obstacle = "another profiler was running"

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """Code that was eager passes once it is compiled, and must be guarded from then on."""
        old = stored.compile or CompileMetrics(graphs=0)
        new = now.compile or old
        return bool(new.graphs and not old.graphs) or old.triton != new.to_store().triton

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.compile)
        if not compared:
            return None
        before, [now, *_] = compared
        needless = self._needless(before.triton, now.triton)
        if needless:
            return needless
        counts = {name: (getattr(before, name), getattr(now, name)) for name in _LABELS}
        if not any(map(any, counts.values())):
            return None
        figures: dict[str, float] = {name: new for name, (_, new) in counts.items()}
        figures |= {f"baseline_{name}": old for name, (old, _) in counts.items()}
        if not any(old for old, _ in counts.values()):  # the time tells whether that was a gain
            return self.finding("pass", "compile: its baseline used no torch.compile", figures)
        lost = counts["graphs"][0] > counts["graphs"][1] == 0
        worse = [
            ": ".join(filter(None, [_change(name, old, new), _new_sites(name, before, now)]))
            for name, (old, new) in counts.items()
            if new > old
        ]
        if lost and counts["eager"][1] <= counts["eager"][0]:
            worse.insert(0, f"it runs eagerly: {_change('graphs', *counts['graphs'])}")
        if worse:
            factors = [count_growth(old, new) for old, new in counts.values() if new > old]
            factor = max(factors, default=NEW_OR_LOST)
            return self.finding("regressed", f"compile: {'; '.join(worse)}", figures, factor=factor)
        better = [_change(name, old, new) for name, (old, new) in counts.items() if new < old]
        reason = f"compile: {', '.join(better) or 'no count has changed'}"
        return self.finding("improved" if better else "pass", reason, figures)

    def _needless(
        self, before: TritonCompiles | None, now: TritonCompiles | None
    ) -> Finding | None:
        """More launches may well need more of them."""
        if not (before and now) or now.launches > before.launches:
            return None
        for name in ("variants", "tunings"):
            old = getattr(before, name) + 1
            new = getattr(now, name) + 1
            if new > old:
                reason = (
                    f"compile: the same launches need {new} {name} of a Triton kernel, from {old}"
                )
                figures: dict[str, float] = {name: new, f"baseline_{name}": old}
                return self.finding(
                    "regressed", f"{reason}; it is {now.culprit}", figures, factor=new / old
                )
        return None


def _change(name: str, old: int, new: int) -> str:
    return f"{_LABELS[name]} {'rose' if new > old else 'fell'} from {old} to {new}"


def _new_sites(name: str, before: CompileMetrics, now: CompileMetrics) -> str:
    return new_occurrences(before.sites, [site for site in now.sites if site.kind == name])
