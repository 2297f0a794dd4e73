"""The fitted model, which `train` and `study` score and the other commands serve.

Nothing here loads torch until a text has to be encoded.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.core.errors import InputError
from annoshot.lightning_modules.adapters.contract import AdaptedModel, Adapter, Shots, load_adapter
from annoshot.lightning_modules.texts import CorpusTexts, Texts
from annoshot.runs.joint import JointFit
from annoshot.runs.layout import POOL
from annoshot.runs.panel import Panel
from annoshot.runs.pool import StoredTexts
from annoshot.runs.questions import question_folders
from annoshot.team.blending import pooled
from annoshot.team.borrowing import Message
from annoshot.team.fitting import TeamData
from annoshot.team.heads import TrainedHeads
from annoshot.team.labels import Items, Labels
from annoshot.team.model import Team
from annoshot.team.odds import to_logits
from annoshot.team.posterior import Design, Posterior
from annoshot.team.prior import FixedPrior
from annoshot.team.projection import Projection

if TYPE_CHECKING:
    from annoshot.lightning_modules.inference import FrozenNetwork

_NO_ITEMS = np.arange(0)
# A fit takes time in step with all labels, so it waits until they have grown by this share.
_GROWTH_FOR_A_REFIT = 1 / 500


@dataclass(frozen=True)
class PersonModel:
    """Someone as the team's model knows them, pooled with their own head if they have one."""

    model: "FittedModel"
    posterior: Posterior | None
    head: int | None

    @cached_property
    def thresholds(self) -> Floats:
        by_head = None if self.head is None else self.model.panel.reference_probabilities[self.head].astype(np.float64)
        return self.model.panel.task.thresholds(self.pooled(lambda: self.model.reference.design, by_head))

    def probabilities(self, texts: Texts) -> Floats:
        by_head = None if self.head is None else self.model.heads.probabilities(texts.features, self.head)
        return self.pooled(lambda: texts.design_by(self.model), by_head)

    def pooled(self, design: Callable[[], Design], by_head: Floats | None) -> Floats:
        """Returns their probabilities for some texts, given those of their head."""
        if self.posterior is None:
            assert by_head is not None
            return by_head
        by_team = self.posterior.probabilities(design())
        if self.head is None or by_head is None:
            return by_team
        return pooled(by_team, by_head, self.model.panel.head_weight)


@dataclass(frozen=True)
class FittedModel:
    """Stage 1, and the means of adapting it to anyone.

    Attributes:
        panel: All that is stored beside the encoder.
        load_network: Returns the stage-1 network, the same at each call.
        look_up_texts: Returns the texts of items of the corpus.
        features: Those of every item, where they are at hand.
        tally: Counts the `cut` texts among those that a loaded model has encoded.
        joint: The team's model with newcomers in it. None until there are any.
        borrowed: What the run's other questions say of each person.
    """

    panel: Panel
    load_network: Callable[[], "FrozenNetwork"]
    look_up_texts: Callable[[Indices], Sequence[str]]
    features: Features | None = None
    tally: Counter[str] = field(default_factory=Counter)
    joint: JointFit | None = None
    borrowed: Mapping[str, Message] = field(default_factory=dict)

    @classmethod
    def load(cls, run: Path) -> "list[FittedModel]":
        """Opens the model of each of a finished run's questions."""
        folders, tally = question_folders(run), Counter[str]()
        panels = list(map(Panel.load, folders))

        @cache
        def load_networks() -> "list[FrozenNetwork]":
            from annoshot.lightning_modules.inference import FrozenNetwork

            return FrozenNetwork.load(run, panels, tally)

        @cache
        def stored_texts() -> dict[int, str]:
            stored, panel = StoredTexts.load(run), panels[0]
            if not stored.reference_text:
                raise InputError(f"adapt.method={panel.adapt.method} needs the texts in {run / POOL}. Copy it too.")
            positions = np.concatenate([panel.pool_items, panel.reference_items]).tolist()
            return dict(zip(positions, stored.text + stored.reference_text, strict=True))

        def opened(number: int) -> FittedModel:
            return cls(
                panels[number],
                lambda: load_networks()[number],
                lambda items: [stored_texts()[item] for item in items.tolist()],
                tally=tally,
                joint=JointFit.load(folders[number], panels[number].digest()),
            )

        return list(map(opened, range(len(panels))))

    @property
    def network(self) -> "FrozenNetwork":
        return self.load_network()

    @cached_property
    def heads(self) -> TrainedHeads:
        """The stage-1 annotators' calibrated heads."""
        if self.panel.heads is not None:
            return self.panel.heads
        from annoshot.lightning_modules.trained_heads import calibrated, frozen

        return frozen(calibrated(self.network.network.heads, self.panel.calibration), self.head_count)

    @property
    def head_count(self) -> int:
        """A model without a stage 1 has one head, which is nobody's."""
        return max(1, len(self.panel.annotators))

    @cached_property
    def mean_head(self) -> TrainedHeads:
        return self.heads.mean()

    @cached_property
    def adapter(self) -> Adapter:
        return load_adapter(self.panel.adapt.method)(self)

    @cached_property
    def reference(self) -> CorpusTexts:
        """Unlabelled texts of the kind that will be predicted."""
        return CorpusTexts(self, self.panel.reference_items)

    @property
    def team(self) -> Team | None:
        return self.joint.team if self.joint else self.panel.team

    @property
    def numbers(self) -> Mapping[str, int]:
        """Those of the people in `team`, by name."""
        return self.joint.number_of if self.joint else self._head_of

    @property
    def learns_jointly(self) -> bool:
        """Whether newcomers' labels go into the team's model."""
        return self.panel.team is not None and load_adapter(self.panel.adapt.method).joins_team

    def design(self, texts: Texts | Items) -> Design:
        if isinstance(self.panel.projection, FixedPrior):
            return self.panel.projection.design(texts.coordinates)
        assert self.team is not None
        return self.team.design(texts.coordinates, texts.keys)

    def belief(self, name: str, traits: Mapping[str, str] | None = None) -> Posterior:
        """Returns what the team's model holds of a person: their posterior, or else the prior for their traits."""
        if self.team is None:
            return self.reference.design.prior
        if name in self.numbers:
            own = self.team.posterior(self.numbers[name])
        else:
            own = self.team.population.prior(self.panel.traits.memberships([name], {name: traits or {}})[0])
        return self.borrowed[name].applied(own) if name in self.borrowed else own

    def posterior(self, shots: Shots) -> Posterior:
        """Returns the `belief` in a person, updated by those of their labels that are not in it yet."""
        waiting = ~self.holds(shots)
        design = shots.texts.design[waiting].believing(self.belief(shots.annotator, shots.traits))
        return Posterior.fit(design, shots.labels[waiting], to_logits(shots.selection_log_odds[waiting]))

    def person(self, name: str, traits: Mapping[str, str] | None = None) -> PersonModel:
        """Returns the model of anyone, from the labels that the team's model holds."""
        head = self._head_of.get(name) if self.panel.has_own_heads else None
        if not self.panel.keep_heads and head not in self._taught_heads:  # They skipped this question.
            head = None
        by_head_alone = head is not None and self.panel.keep_heads
        return PersonModel(self, None if by_head_alone else self.belief(name, traits), head)

    def team_data(self, later: Sequence[Shots], excluded: Collection[str] = ()) -> tuple[TeamData, tuple[str, ...]]:
        """Returns the labels of stage 1 followed by these, which replace any on the same text, and everyone's names.

        The stage-1 labels of the `excluded` are left out.
        """
        panel = self.panel
        assert panel.labels is not None and isinstance(panel.projection, Projection)
        names = (*panel.annotators, *sorted({shots.annotator for shots in later} - self._head_of.keys()))
        number_of = {name: number for number, name in enumerate(names)}
        first = panel.labels[np.flatnonzero(~np.isin(panel.labels.person, [number_of[name] for name in excluded]))]
        labels, later = first, sorted(later, key=lambda shots: number_of[shots.annotator])
        asked = np.flatnonzero(np.isin(panel.keys, first.key))
        items = Items(panel.keys[asked], panel.coordinates[asked])
        if later:
            keys = np.concatenate([shots.texts.keys for shots in later])
            selection_log_odds = np.concatenate([shots.selection_log_odds for shots in later])
            labels = first.corrected_by(
                Labels(
                    keys,
                    np.concatenate([np.full(len(shots.labels), number_of[shots.annotator]) for shots in later]),
                    np.concatenate([shots.labels for shots in later]),
                    np.zeros(len(keys), bool),
                    to_logits(selection_log_odds) if selection_log_odds.any() else None,
                )
            )
            items += Items(keys, np.concatenate([shots.texts.coordinates for shots in later]))
        groups = panel.traits.memberships(names, {shots.annotator: shots.traits for shots in later})
        return TeamData(panel.projection, items or self.reference.located, labels, groups), names

    def joined_by(self, later: Sequence[Shots], excluded: tuple[str, ...] = ()) -> "FittedModel":
        """Returns the model fitted to the `team_data`, in whatever order the people come."""
        if not later and not excluded:
            return replace(self, joint=None)
        data, names = self.team_data(later, excluded)
        own = data.labels[len(data.labels) - sum(len(shots.labels) for shots in later) :]
        joint = JointFit(self.panel.digest(), data.fit(), names, replace(own, tilt=None), data.groups, excluded)
        return replace(self, joint=joint)

    def kept_up_with(self, later: Sequence[Shots], excluded: tuple[str, ...] = ()) -> "FittedModel":
        """Returns this model, or a new fit if many of the later labels are not in it, or any has changed."""
        if not self.learns_jointly:
            return self
        assert self.panel.labels is not None
        joint, waiting = self.joint, {shots.annotator: int((~self.holds(shots)).sum()) for shots in later}
        count, fitted = sum(waiting.values()), len(joint.labels) if joint else 0
        changed = (
            sum(len(shots.labels) for shots in later) - count < fitted
            or any(waiting[name] for name in waiting.keys() & self._head_of.keys())  # They may correct stage 1.
            or excluded != (joint.excluded if joint else ())
        )
        if joint and not changed:
            stated = {shots.annotator: shots.traits for shots in later}
            changed = not np.array_equal(self.panel.traits.memberships(joint.names, stated), joint.groups)
        few_wait = count == 0 or count < _GROWTH_FOR_A_REFIT * (len(self.panel.labels) + fitted)
        return self if few_wait and not changed else self.joined_by(later, excluded)

    def first_labels(self, name: str) -> Labels:
        """Returns someone's labels in stage 1."""
        labels = self.panel.labels or Labels.none()
        return labels[np.flatnonzero(labels.person == self._head_of.get(name, -1))]

    @cached_property
    def _head_of(self) -> dict[str, int]:
        return {name: head for head, name in enumerate(self.panel.annotators)}

    @cached_property
    def _taught_heads(self) -> set[int]:
        return set(np.unique((self.panel.labels or Labels.none()).person).tolist())

    def holds(self, shots: Shots) -> NDArray[np.bool_]:
        """Says which of someone's later labels are in the team's fit."""
        if self.joint is None:
            return np.zeros(len(shots.labels), bool)
        return self.joint.holds(shots.annotator, shots.texts.keys, shots.labels)

    def adapt(self, shots: Shots, items: Indices = _NO_ITEMS) -> tuple[AdaptedModel, Floats]:
        """Learns one newcomer.

        Returns:
            Their model, and its probabilities for these items of the corpus, which come with those
            of the reference texts at little more cost.
        """
        state, reference = self.adapter.fit(shots), self.panel.reference_items
        needed = np.union1d(items, reference)
        probabilities = self.adapter.checked_probabilities(
            state, CorpusTexts(self, needed) if len(items) else self.reference
        )
        thresholds = self.panel.task.thresholds(probabilities[needed.searchsorted(reference)])
        return AdaptedModel(self.adapter, state, thresholds), probabilities[needed.searchsorted(items)]
