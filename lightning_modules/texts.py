"""Texts as the fitted model sees them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from annoshot.core.arrays import Features, Floats, Indices
from annoshot.core.texts import text_keys
from annoshot.team.labels import Items
from annoshot.team.posterior import Design

if TYPE_CHECKING:
    from annoshot.lightning_modules.fitted import FittedModel

TEXTS_AT_ONCE = 2048


class Texts:
    """Each view of them is worked out when it is first used.

    Attributes:
        strings: The texts themselves.
    """

    def __init__(
        self,
        model: "FittedModel",
        strings: Sequence[str],
        coordinates: Features | None = None,
        features: Features | None = None,
        keys: Indices | None = None,
    ) -> None:
        self._keys = keys
        self._model, self._strings, self._coordinates, self._features = model, strings, coordinates, features

    def __len__(self) -> int:
        return len(self._strings)

    @cached_property
    def strings(self) -> Sequence[str]:
        return self._strings

    @cached_property
    def keys(self) -> Indices:
        return text_keys(self.strings) if self._keys is None else self._keys

    @cached_property
    def features(self) -> Features:
        """Shape (texts, width), from the stage-1 encoder."""
        return self._model.network.features(self.strings) if self._features is None else self._features

    @cached_property
    def coordinates(self) -> Features:
        """All that the team's model needs of each text."""
        if self._coordinates is not None:
            return self._coordinates
        return self._model.panel.projection.coordinates(self.features, self._model.mean_head.log_odds(self.features))

    @property
    def located(self) -> Items:
        return Items(self.keys, self.coordinates)

    @property
    def log_odds(self) -> Floats:
        """Shape (texts, classes - 1): those of a typical annotator."""
        return self.design.log_odds

    @cached_property
    def design(self) -> Design:
        return self._model.design(self)

    def design_by(self, model: "FittedModel") -> Design:
        """Returns `design` under a model that may hold other labels."""
        return self.design if model.team is self._model.team else model.design(self)


class CorpusTexts(Texts):
    """Items of the corpus, which stage 1 has encoded already."""

    def __init__(self, model: "FittedModel", items: Indices) -> None:
        super().__init__(model, (), model.panel.coordinates[items])
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def strings(self) -> Sequence[str]:
        return self._model.look_up_texts(self.items)

    @cached_property
    def keys(self) -> Indices:
        keys = self._model.panel.keys
        return keys[self.items] if len(keys) else self.items  # A run without a team's model has no use for them.

    @cached_property
    def features(self) -> Features:
        known = self._model.features
        return self._model.network.features(self.strings) if known is None else known[self.items]
