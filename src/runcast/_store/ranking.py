"""Which of a run's checkpoints is the best, and which may be deleted.

A framework may forget its best score at a resume, so it only proposes, and the journal decides.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from runcast._store.best import is_better
from runcast.events import Checkpoint


def holders_of(checkpoints: Iterable[Checkpoint]) -> dict[str, Checkpoint]:
    """The checkpoint that each alias names."""
    return {alias: checkpoint for checkpoint in checkpoints for alias in checkpoint.aliases}


def true_aliases(
    new: Checkpoint, earlier: Sequence[Checkpoint], score_at: Callable[[int], float | None]
) -> list[str]:
    """`best` and `best-...` go to a better score, and to an equal one if they are asked for.

    Args:
        score_at: The value of `new.monitor` at a step, for a checkpoint that has no score of it.
    """
    assert new.goal is not None
    holders, aliases = holders_of(earlier), list(new.aliases)
    asked = list(filter(says_best, aliases))
    if new.score is None and new.metadata.get("score") is not None:  # NaN or inf.
        return [alias for alias in aliases if alias not in asked]
    for alias in dict.fromkeys(["best", *filter(says_best, holders)]):
        holder = holders.get(alias)
        is_alike = holder and (holder.monitor, holder.goal or new.goal) == (new.monitor, new.goal)
        is_unranked = alias == "best" and not asked and not (holder and holder.monitor)
        if not (alias in asked or is_unranked or (is_alike and holder and holder.goal)):
            continue
        score = None if holder is None else holder.score if is_alike else score_at(holder.step)
        if new.score is not None and is_better(new.score, score, new.goal):
            aliases.append(alias)
        elif score != new.score and alias in aliases:
            aliases.remove(alias)
    return list(dict.fromkeys(aliases))


def holders_among(kept: Sequence[Checkpoint], every: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Those of `kept` that hold an alias once the others, and some scores, are gone."""
    holders = holders_of(kept)
    for alias, old in holders_of(every).items():
        if says_best(alias) and old.goal:
            holders.pop(alias, None)
            for new in sorted(kept, key=lambda c: c.id != old.id):
                best = holders[alias].score if alias in holders else None
                is_alike = (new.monitor, new.goal) == (old.monitor, old.goal)
                if is_alike and new.score is not None and is_better(new.score, best, old.goal):
                    holders[alias] = new
    named = (replace(c, aliases=[a for a in holders if holders[a] is c]) for c in kept)
    return [checkpoint for checkpoint in named if checkpoint.aliases]


def needed(checkpoints: Sequence[Checkpoint]) -> set[str]:
    """The ids of those that hold an alias, or the best score of their metric."""
    best: dict[tuple[str | None, str], Checkpoint] = {}
    # Of equal scores, one with an alias is needed anyway.
    holders = list(holders_of(checkpoints).values())
    for checkpoint in (*holders, *checkpoints):
        if checkpoint.goal and checkpoint.score is not None:
            rival = best.setdefault(ranking := (checkpoint.monitor, checkpoint.goal), checkpoint)
            if is_better(checkpoint.score, rival.score, checkpoint.goal):
                best[ranking] = checkpoint
    return {checkpoint.id for checkpoint in (*holders, *best.values())}


def surplus_among(checkpoints: Sequence[Checkpoint], stored: Checkpoint) -> list[Checkpoint]:
    """Those that `keep=` lets go once `stored` is stored."""
    so_far = [c for c in checkpoints if c.position <= stored.position]
    kept = needed(so_far)
    return [c for c in (so_far[: -stored.keep] if stored.keep else ()) if c.id not in kept]


def says_best(alias: str) -> bool:
    return alias.partition("-")[0] == "best"
