"""Which of a run's checkpoints is the best, and which may be deleted.

A framework may forget its best score at a resume, so it only proposes, and the journal decides.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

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
        score_at: The value of `new.monitor` at a step, for a checkpoint that has no score.
    """
    assert new.goal is not None
    holders = {alias: c for alias, c in holders_of(earlier).items() if _says_best(alias)}
    aliases = list(new.aliases)
    if new.score is not None and "best" not in holders and not any(map(_says_best, aliases)):
        aliases.append("best")
    for alias, holder in holders.items():
        is_asked = alias in aliases
        is_rival = holder.monitor in (new.monitor, None) and (
            holder.goal == new.goal or (holder.goal is None and is_asked)
        )
        score = (holder.score if holder.monitor else score_at(holder.step)) if is_rival else None
        if score is None or score == new.score:
            continue
        wins = new.score is not None and is_better(new.score, score, new.goal)
        aliases = [*aliases, alias] if wins else [other for other in aliases if other != alias]
    return list(dict.fromkeys(aliases))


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


def _says_best(alias: str) -> bool:
    return alias.partition("-")[0] == "best"
