"""The fitted model of a whole team."""

from dataclasses import dataclass, replace

import numpy as np

from annoshot.core.arrays import Features, Floats, Indices, positions_in
from annoshot.team.labels import Items
from annoshot.team.links import Link
from annoshot.team.population import Parameters, Population
from annoshot.team.posterior import Design, Posterior
from annoshot.team.shared import Shared


@dataclass(frozen=True)
class Team:
    """What all the labels say about the texts, the population and each person.

    Attributes:
        keys: Those of the labelled texts, ascending.
        positions: Shape (keys, link.text_size). The typical annotator's latent numbers, given each text's labels.
        variances: Of those, for one more label.
        means: Shape (people, parameters). With `covariances`, each person's posterior.
        slip_rates: Each person's expected share of labels that are slips.
    """

    link: Link
    parameters: Parameters
    shared: Shared
    population: Population
    keys: Indices
    positions: Floats
    variances: Floats
    means: Floats
    covariances: Floats
    slip_rates: Floats

    def design(self, coordinates: Features, keys: Indices | None = None) -> Design:
        """Returns texts as the model sees them, for a newcomer. Given their keys, others' labels of them help."""
        size, moved = self.link.size, self.link.text_size
        latent, axes = coordinates[:, :size].astype(np.float64), coordinates[:, size:].astype(np.float64)
        shift, variance = self.shared.predict(axes)
        latent[:, :moved] += shift
        variance += self.shared.item_variances[0]
        if keys is not None:
            places = positions_in(self.keys, keys)
            known = places >= 0
            latent[known, :moved], variance[known] = self.positions[places[known]], self.variances[places[known]]
        terms, population = self.parameters.terms(latent[:, :moved], axes), self.population
        return Design(
            self.link, latent, variance, terms, population.prior(), self.parameters.basis, population.slip_shares
        )

    def design_of(self, texts: Items) -> Design:
        return self.design(texts.coordinates, texts.keys)

    def with_unseen_variance(self, variance: float) -> "Team":
        """Returns the fit as if it had begun with this variance. It must hold only labels that tuned the encoder."""
        earlier, seen = self.shared.item_variances
        shared = replace(self.shared, item_variances=np.array([variance, seen]))
        return replace(self, shared=shared, variances=self.variances + variance - earlier)

    def posterior(self, person: int) -> Posterior:
        return Posterior(self.means[person], self.covariances[person])
