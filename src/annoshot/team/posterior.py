"""One person's parameters given all else: Bayesian regression by Laplace's approximation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from annoshot.core.arrays import Floats
from annoshot.team import slips
from annoshot.team.links import Classes, Link, softening_by
from annoshot.team.odds import from_logits

_MOST_NEWTON_STEPS = 100


@dataclass(frozen=True)
class Design:
    """Texts as the model sees them: a person's latent numbers are `latent + basis @ parameters`.

    Attributes:
        latent: Shape (texts, link.size). Those of a typical annotator.
        variance: Of what is not known about each text.
        terms: What `expand` makes the basis of. That waits until it is used, as it grows with the classes squared.
        prior: What is believed of the person beforehand.
        slip_shares: How common each of `slips.RATES` is. None if nobody slips.
    """

    link: Link
    latent: Floats
    variance: Floats
    terms: Floats
    prior: "Posterior"
    expand: Callable[[Floats], Floats] = np.asarray
    slip_shares: Floats | None = None

    @classmethod
    def plain(cls, log_odds: Floats, basis: Floats) -> "Design":
        """Returns softmax regression with a standard normal prior."""
        link, size = Classes(log_odds.shape[1] + 1), basis.shape[2]
        return cls(link, log_odds, np.zeros(len(log_odds)), basis, Posterior(np.zeros(size), np.eye(size)))

    def __getitem__(self, rows: Any) -> "Design":
        return replace(self, latent=self.latent[rows], variance=self.variance[rows], terms=self.terms[rows])

    def __len__(self) -> int:
        return len(self.latent)

    @property
    def classes(self) -> int:
        return self.link.classes

    @cached_property
    def log_odds(self) -> Floats:
        """Shape (texts, classes - 1). The prediction for a typical annotator."""
        return from_logits(np.log(self.link.probabilities(self.at(self.prior.mean), self.variance).clip(1e-300)))

    @cached_property
    def basis(self) -> Floats:
        """Shape (texts, link.size, parameters). The ways in which annotators differ."""
        return self.expand(self.terms)

    @property
    def rows(self) -> Floats:
        """The basis as one matrix, which multiplies far faster than a stack of them."""
        return self.basis.reshape(-1, self.basis.shape[2])

    def at(self, parameters: Floats) -> Floats:
        """Returns the latent numbers of a person with these parameters."""
        return self.latent + (self.rows @ parameters).reshape(self.latent.shape)

    def probabilities(self, parameters: Floats, doubt: Floats | float = 0.0) -> Floats:
        """Returns shape (texts, classes): their opinion, with no more slips than the most careful people make."""
        probabilities = self.link.probabilities(self.at(parameters), self.variance + doubt)
        return slips.with_slips(probabilities, 1 / self.classes, 0.0 if self.slip_shares is None else slips.RATES[0])

    def believing(self, prior: "Posterior") -> "Design":
        return replace(self, prior=prior)


@dataclass(frozen=True)
class Posterior:
    """A Gaussian over one person's parameters."""

    mean: Floats
    covariance: Floats

    @classmethod
    def fit(cls, shots: Design, labels: ArrayLike, tilt: Floats | float = 0.0) -> "Posterior":
        """Returns the posterior after these class indices. Without any, that is the prior.

        `tilt` has shape (labels, classes), and is how much an oracle's picking favoured each class's log-probability.
        """
        given, rows, link, prior = np.asarray(labels, dtype=np.int64), shots.rows, shots.link, shots.prior
        if not len(given):
            return prior
        mean, meant, prior_precision = prior.mean, np.ones(len(given)), np.linalg.inv(prior.covariance)
        if_slip = slips.by_chance(given, link.classes, tilt)

        def cost(parameters: Floats) -> float:
            probabilities = link.probabilities(shots.at(parameters), shots.variance, tilt)
            likelihood = meant @ np.log(probabilities[np.arange(len(given)), given].clip(1e-300))
            return float((parameters - prior.mean) @ prior_precision @ (parameters - prior.mean) / 2 - likelihood)

        for number in range(_MOST_NEWTON_STEPS):
            score = link.score(shots.at(mean), shots.variance, given, tilt)
            if shots.slip_shares is not None:
                evidence = slips.rate_log_likelihoods(score.of(given), if_slip).sum(axis=0)
                rate = slips.rate_chances(evidence, shots.slip_shares) @ slips.RATES
                meant = slips.chance_meant(score.of(given), if_slip, slips.FIRST_RATE if number < 2 else rate)
            weighted = (meant[:, None, None] * score.information @ shots.basis).reshape(rows.shape)
            precision = prior_precision + rows.T @ weighted
            gradient = rows.T @ (meant[:, None] * score.gradient).ravel() - prior_precision @ (mean - prior.mean)
            step = np.linalg.solve(precision, gradient)
            if step @ gradient < 1e-11:
                break
            before = cost(mean)
            while cost(mean + step) > before + 1e-9:  # Far from the mode, a whole step can overshoot.
                step /= 2
            mean = mean + step
        return cls(mean, np.linalg.inv(precision).astype(np.float64))

    def probabilities(self, texts: Design) -> Floats:
        """Returns shape (texts, classes), drawn towards even chances by what is still unknown."""
        return texts.probabilities(self.mean, self._doubt(texts))

    def evidence(self, texts: Design) -> Floats:
        """Returns the basis, weighted so that a text's rows R would add Rᵀ R to the precision if it were labelled."""
        any_label, variance = np.zeros(len(texts), np.int64), texts.variance + self._doubt(texts)
        information = texts.link.score(texts.at(self.mean), variance, any_label).information
        # Doubt about the person is averaged over. Unlike that about the text, it is no noise in the label.
        information *= (softening_by(variance) / softening_by(texts.variance))[:, None, None]
        root = np.linalg.cholesky(information + 1e-12 * np.eye(information.shape[1]))
        evidence: Floats = root.transpose(0, 2, 1) @ texts.basis
        return evidence

    def _doubt(self, texts: Design) -> Floats:
        """Returns the mean variance of the latent numbers that depend on the text."""
        size = texts.link.text_size
        rows = texts.basis[:, :size].reshape(-1, len(self.mean))
        return np.asarray(np.einsum("ij,ij->i", rows @ self.covariance, rows).reshape(-1, size).mean(axis=1))
