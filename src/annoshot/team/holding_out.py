"""Predicting labels by a fit that has not seen their texts."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from annoshot.core.task import Task
from annoshot.team.fitting import TeamData
from annoshot.team.labels import Items, Labels
from annoshot.team.model import Team


def predict_held_out(
    task: Task, data: TeamData, reference: Items, held_out: NDArray[np.bool_], usable: NDArray[np.bool_] | bool = True
) -> pd.DataFrame:
    """Returns `predict_labels` for some of the labels, fitted to the `usable` ones on other texts.

    Labels that tuned the encoder cannot be taken back, and so always stay in the fit.
    """
    labels = data.labels
    team = data.only(labels.trained_on | (usable & ~np.isin(labels.key, labels.key[held_out]))).fit()
    asked = labels[np.flatnonzero(held_out)]
    return predict_labels(task, team, Items(asked.key, data.coordinates(asked.key)), asked, reference)


def predict_labels(task: Task, team: Team, texts: Items, labels: Labels, reference: Items) -> pd.DataFrame:
    """Returns `item`, `annotator`, `label` and the columns of `Task.table`. `texts` has a row for each label."""
    design, unlabelled = team.design_of(texts), team.design(reference.coordinates)
    probabilities, thresholds = np.empty((2, len(labels), len(task.classes)))
    for person in np.unique(labels.person).tolist():
        posterior, rows = team.posterior(person), labels.person == person
        probabilities[rows] = posterior.probabilities(design[rows])
        thresholds[rows] = task.thresholds(posterior.probabilities(unlabelled))
    table = task.table(probabilities, task.decide(probabilities, thresholds))
    return table.assign(item=labels.key, annotator=labels.person, label=labels.label)
