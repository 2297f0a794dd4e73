"""Who the annotators are: their rates, likeness and trend, and whether they look careless."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import rich
from rich.text import Text

from annoshot.campaigns.state import Campaign, QuestionState
from annoshot.core.arrays import Floats
from annoshot.core.console import new_table, say, signed
from annoshot.core.errors import InputError, listing
from annoshot.core.json_values import json_ready
from annoshot.core.task import with_questions
from annoshot.onboarding.trained_run import TrainedRun
from annoshot.runs.people import Person, changing_people
from annoshot.team.model import Team
from annoshot.team.posterior import Design, Posterior
from annoshot.team.slips import with_slips
from annoshot.team.vetting import FEWEST_LABELS, Answers, find_flags, fit_with_answers

FLAGS = {
    "random": "their answers follow neither the others' nor the texts",
    "constant": "they give one answer where the others would not",
    "inverted": "they say the opposite of the others, and may have the classes the wrong way round",
    "drifting": "their later answers do not fit their earlier ones",
}
_MOST_NUMBERS_COMPARED = 2000
_PEOPLE_AT_ONCE = 1000
_TREND_PARTS, _TREND_SPREAD = 3, 1.0


@dataclass(frozen=True)
class PersonSummary:
    """One person.

    Attributes:
        labels: How many they have given.
        awaited: How many items of their sheets are still out.
        corrections: How often a label of theirs was replaced.
        flags: Keys of `FLAGS`. Empty for someone unremarkable.
        of_class: The positive class, or of more the one in which they differ most. None for ratings.
        rate: The share of all texts to which they would give that, or their mean rating. Their own texts were chosen,
            and so are no sample.
        likeness: The correlation of their labels with what the others' predict for those texts.
        closest: Whose predictions are nearest to theirs.
        trend: That rate as each third of their labels gives it, in order.
    """

    labels: int = 0
    awaited: int = 0
    corrections: int = 0
    excluded: bool = False
    flags: tuple[str, ...] = ()
    of_class: str | None = None
    rate: float | None = None
    likeness: float | None = None
    closest: str | None = None
    trend: tuple[float, ...] = ()

    def shown(self, rate: float) -> str:
        return f"{rate:.2f}" if self.of_class is None else f"{rate:.0%}"


@dataclass(frozen=True)
class People:
    """Everyone in a run.

    Attributes:
        annotators: By name. With several questions, their counts and flags over all of them.
        questions: With several, everything about each.
    """

    annotators: dict[str, PersonSummary]
    questions: "dict[str, People]" = field(default_factory=dict)

    def to_json(self) -> str:
        content = {"annotators": asdict(self)["annotators"]}
        if self.questions:
            content["questions"] = {
                name: {"annotators": asdict(own)["annotators"]} for name, own in self.questions.items()
            }
        return json.dumps(json_ready(content), indent=2, ensure_ascii=False)

    def table(self) -> pd.DataFrame:
        """Returns text for people to read."""
        if self.questions:
            table = with_questions({name: own.table() for name, own in self.questions.items()}, after="Annotator")
            return table.rename(columns={"question": "Question"}).sort_values("Annotator", kind="stable")
        rows = [
            {
                "Annotator": name,
                "Labels": f"{one.labels:,}",
                "Out": f"{one.awaited:,}",
                "Rate": "" if one.rate is None else f"{one.shown(one.rate)} {one.of_class or 'mean'}",
                "Likeness": "" if one.likeness is None else signed(one.likeness, 2),
                "Most like": one.closest or "",
                "Trend": " ".join(map(one.shown, one.trend)),
                "Flags": ", ".join([*one.flags, *(["excluded"] if one.excluded else [])]),
            }
            for name, one in self.annotators.items()
        ]
        return pd.DataFrame(rows)

    def notes(self) -> list[str]:
        """Returns a sentence on each flag that anyone has, and on who has too few labels for any."""
        flagged = {flag: [name for name, one in self.annotators.items() if flag in one.flags] for flag in FLAGS}
        notes = [f"{listing(names)}: {FLAGS[flag]}." for flag, names in flagged.items() if names]
        parts = list(self.questions.values()) or [self]
        if few := sum(
            0 < max(own.annotators[name].labels for own in parts) < FEWEST_LABELS for name in self.annotators
        ):
            each = " of any one question" if self.questions else ""
            notes.append(f"People with fewer than {FEWEST_LABELS} labels{each}, which is too few for a flag: {few:,}.")
        return notes

    def show(self) -> None:
        if not self.annotators:
            return say("Nobody has been given a text yet.")
        rows = self.table()
        table = new_table(*rows.columns)
        for row in rows.to_numpy():
            table.add_row(*map(Text, row))
        rich.get_console().print(table)
        for note in self.notes():
            say(note)
        if any(one.flags and not one.excluded for one in self.annotators.values()):
            say("Read some of their labels. --exclude NAME sets them aside, and --include NAME undoes that.")


def set_excluded(run: TrainedRun, exclude: Sequence[str], include: Sequence[str]) -> None:
    """Sets people's labels aside, or counts them again. Nothing is deleted."""
    run.require_team("Excluding someone needs")
    with changing_people(run.folder) as people:
        leaving, returning = ({run.known_person(one, people)[0].name for one in names} for names in (exclude, include))
        if both := leaving & returning:
            raise InputError(f"Either exclude or include {listing(sorted(both))}, not both.")
        for name in leaving | returning:
            for person in run.person(name, people):
                person.excluded = name in leaving
        run.save(leaving | returning, people)


def describe_people(campaign: Campaign) -> People:
    return all_questions({question.panel.question: describe_question(question)[0] for question in campaign.questions})


def all_questions(described: dict[str, People]) -> People:
    """Returns the only one as it is, or else adds up each person's counts and flags."""
    first, *others = described.values()
    totals = {}
    for name, person in first.annotators.items():
        parts = [own.annotators[name] for own in described.values()]
        labels, awaited, corrections = np.sum([(one.labels, one.awaited, one.corrections) for one in parts], 0).tolist()
        flags = tuple(flag for flag in FLAGS if any(flag in one.flags for one in parts))
        totals[name] = PersonSummary(labels, awaited, corrections, person.excluded, flags)
    return People(totals, described) if others else first


def describe_question(question: QuestionState) -> tuple[People, Floats]:
    """Also returns the predictions by which people are compared, a row for each of the question's `names`.

    The excluded are in this fit too, so that what is said of them stays the same.
    """
    names, classes, ratings = question.names, question.panel.task.classes, question.panel.task.ratings
    facts: dict[str, dict[str, Any]] = {name: {} for name in sorted({*names, *question.people})}
    for name, person in question.people.items():
        facts[name] |= _bookkeeping(person)
    views = np.zeros((0, 0))
    if len(question.all_data.labels):
        (team, answers), ledger = fit_with_answers(question.all_data), question.all_ledger.sort_values("order")
        reference = _reference(question, team)
        opinions = np.array([team.posterior(number).probabilities(reference) for number in range(len(names))])
        entered = with_slips(opinions, 1 / len(classes), team.slip_rates[:, None, None])
        rates, views = entered.mean(axis=1), entered.reshape(len(names), -1)
        closest = _nearest(views)
        for whose, rows in ledger.groupby("annotator", sort=False):
            number = question.number_of[name := str(whose)]
            own, unordered = answers[rows.index.to_numpy()], int((rows["round"] == 0).sum())
            of_class = 1 if len(classes) == 2 else int(np.abs(rates[number] - rates.mean(axis=0)).argmax())
            worth = np.array(ratings) if ratings else np.eye(len(classes))[of_class]
            facts[name] |= {
                "labels": len(own),
                "flags": tuple(find_flags(own, unordered)),
                "of_class": None if ratings else classes[of_class],
                "rate": float(rates[number] @ worth),
                "likeness": _likeness(own, ratings) if len(names) > 1 else None,
                "closest": names[closest[number]] if len(names) > 1 else None,
                "trend": _trend(team, number, own[unordered:], reference, worth),
            }
    return People({name: PersonSummary(**own) for name, own in facts.items()}), views


def _bookkeeping(person: Person) -> dict[str, Any]:
    return {
        "awaited": sum(item.is_awaited for item in person.items),
        "corrections": sum(len(item.history[1:]) for item in person.items),
        "excluded": person.excluded,
    }


def _reference(question: QuestionState, team: Team) -> Design:
    texts = question.model.reference.located
    texts = texts[:: 1 + len(texts) * team.link.classes // _MOST_NUMBERS_COMPARED]
    return team.design_of(texts)


def _nearest(views: Floats) -> list[int]:
    nearest, squares = [], np.square(views).sum(axis=1)
    for rows in np.array_split(np.arange(len(views)), 1 + len(views) // _PEOPLE_AT_ONCE):
        distances = squares - 2 * views[rows] @ views.T
        distances[np.arange(len(rows)), rows] = np.inf
        nearest += distances.argmin(axis=1).tolist()
    return nearest


def _likeness(answers: Answers, ratings: Sequence[float]) -> float | None:
    given, expected = np.eye(answers.link.classes)[answers.label], answers.expected
    if ratings:
        given, expected = given @ np.array(ratings)[:, None], expected @ np.array(ratings)[:, None]
    given, expected = given - given.mean(axis=0), expected - expected.mean(axis=0)
    scale = np.linalg.norm(given) * np.linalg.norm(expected)
    return float((given * expected).sum() / scale) if scale > 1e-9 and len(answers) >= FEWEST_LABELS else None


def _trend(team: Team, person: int, answers: Answers, reference: Design, worth: Floats) -> tuple[float, ...]:
    """Fits the person's intercepts anew to each part. Raw shares would follow how hard each round's texts were."""
    if len(answers) < _TREND_PARTS * FEWEST_LABELS // 2:
        return ()
    parameters, rates = team.parameters, []
    prior = Posterior(team.means[person], np.diag(np.where(parameters.kinds == 0, _TREND_SPREAD**2, 1e-9)))
    terms = parameters.terms(answers.latent[:, : team.link.text_size], answers.axes)
    design = Design(team.link, answers.latent, answers.variance, terms, prior, parameters.basis)
    for rows in np.array_split(np.arange(len(answers)), _TREND_PARTS):
        rates.append(
            reference.probabilities(Posterior.fit(design[rows], answers.label[rows]).mean).mean(axis=0) @ worth
        )
    return tuple(map(float, rates))
