"""Adapting by the Bayesian model of the whole team."""

from annoshot.core.arrays import Floats
from annoshot.lightning_modules.adapters.contract import Adapter, Shots, State
from annoshot.lightning_modules.texts import Texts
from annoshot.team.posterior import Posterior


class BayesianAdapter(Adapter):
    """A person is their posterior in the team's model, updated by any labels that are not in that yet."""

    needs_encoder = False
    stores_state = False
    joins_team = True

    def fit(self, shots: Shots) -> State:
        return vars(self.model.posterior(shots))

    def probabilities(self, state: State, texts: Texts) -> Floats:
        return Posterior(**state).probabilities(texts.design)
