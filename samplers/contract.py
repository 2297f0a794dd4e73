"""What every sampler is given and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from annoshot.core.arrays import Indices
from annoshot.team.posterior import Design


@dataclass(frozen=True)
class Pool:
    """The items that one new annotator could be asked about.

    Attributes:
        votes: Shape (items, classes). How many stage-1 annotators gave each class to each item.
        ask: Returns the new annotator's labels for positions in the pool. Each one read is paid for.
        design: The items as the Bayesian model sees them. Only `informative` needs this and the rest.
        reference: Likewise, unlabelled texts of the kind that will be predicted.
        rounds: How many times the annotator can be sent a batch.
        texts: The items' texts.
        further: The `design` and `reference` for each other question that will be asked about the picked items.
    """

    votes: Indices
    ask: Callable[[Indices], Indices]
    design: Design | None = None
    reference: Design | None = None
    rounds: int = 1
    texts: Sequence[str] = ()
    further: Sequence[tuple[Design, Design]] = ()

    def __post_init__(self) -> None:
        if self.votes.ndim != 2 or (self.votes < 0).any():
            raise ValueError("votes must be counts of shape (items, classes).")

    def __len__(self) -> int:
        return len(self.votes)


class Sampler(Protocol):
    """Picks `min(k, len(pool))` distinct positions in the pool. The same seed gives the same picks."""

    def __call__(self, pool: Pool, k: int, seed: int) -> Indices: ...


AnySampler = TypeVar("AnySampler", bound=Sampler)


def oracle(sampler: AnySampler) -> AnySampler:
    """Declares that a sampler reads labels which it does not pick, so that no report recommends it."""
    sampler.is_oracle = True  # type: ignore[attr-defined]
    return sampler
