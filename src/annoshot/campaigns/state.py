"""A campaign as it stands: all its labels in the order in which they came, and the team's model of them."""

from functools import cached_property

import numpy as np
import pandas as pd

from annoshot.core.arrays import Indices
from annoshot.core.errors import InputError
from annoshot.core.texts import text_id
from annoshot.lightning_modules.fitted import FittedModel
from annoshot.lightning_modules.newcomers import Newcomers
from annoshot.onboarding.trained_run import NO_LABELS, TrainedRun
from annoshot.runs.layout import POOL
from annoshot.runs.people import Everyone, Item, Person, reading_people
from annoshot.team.fitting import TeamData
from annoshot.team.labels import Items, Labels


class Campaign:
    """One consistent view of a run, which later commands do not change.

    Attributes:
        excluded: The people whose labels do not count.
    """

    def __init__(self, run: TrainedRun, people: Everyone) -> None:
        run.require_team("This command needs")
        self.run, self.people = run, people
        self.excluded = {name for name, person in people[0].items() if person.excluded}
        self.questions = [QuestionState(self, question, own) for question, own in run.each(people)]

    @classmethod
    def read(cls, run: TrainedRun) -> "Campaign":
        with reading_people(run.folder) as people:
            return cls(run, people)

    @cached_property
    def counted(self) -> list[str]:
        """The team: those who have answered any question and are not excluded."""
        names = dict.fromkeys(name for question in self.questions for name in question.names)
        return [name for name in names if name not in self.excluded]

    @cached_property
    def texts(self) -> list[tuple[str, str]]:
        """The id and text of each item: the run's own, and then any others that have a label."""
        own = self.run.questions[0].known.rows
        rows = [own[place] for place in self.own_places.tolist()] + [(item.id, item.text) for item in self.other_items]
        taken: dict[str, str] = {}  # Files may each number their rows from 1.
        return [(item_id if taken.setdefault(item_id, text) == text else text_id(text), text) for item_id, text in rows]

    @cached_property
    def own_places(self) -> Indices:
        return np.flatnonzero([bool(item_id) for item_id, _ in self.run.questions[0].known.rows])

    @cached_property
    def other_items(self) -> list[Item]:
        known = self.run.questions[0].known
        items = [item for own in self.people for person in own.values() for item in person.answered]
        keys, first = np.unique(known.keys_of([item.text for item in items]), return_index=True)
        return [items[row] for row in np.sort(first[~np.isin(keys, known.keys[self.own_places])])]

    @cached_property
    def text_of(self) -> dict[int, str]:
        """By key, with the reference texts."""
        first = self.questions[0]
        keys = np.append(first.items.keys, first.model.reference.keys).tolist()
        texts = [*(text for _, text in self.texts), *first.model.reference.strings]
        return dict(zip(reversed(keys), reversed(texts), strict=True))

    def traits_of(self, name: str) -> dict[str, str]:
        return self.run.panel.traits.of_person(name) | self.people[0].get(name, Person(name, "")).traits

    def require_labels_and_texts(self) -> None:
        if not self.run.questions[0].known.rows[0][0]:
            raise InputError(f"The run has no {POOL}, which holds its texts. Copy that too.")
        if not self.counted:
            raise InputError(NO_LABELS)


class QuestionState:
    """One question's part of a campaign.

    Attributes:
        names: Those of stage 1, and anyone who has answered it since, as the team's model numbers them.
        all_data: Everyone's labels.
    """

    def __init__(self, campaign: Campaign, newcomers: Newcomers, people: dict[str, Person]) -> None:
        self.campaign, self.newcomers, self.panel, self.people = campaign, newcomers, newcomers.panel, people
        self.all_data, self.names = self.model.team_data(
            [newcomers.shots(person) for person in people.values() if person.answered]
        )

    @cached_property
    def number_of(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @property
    def model(self) -> FittedModel:
        return self.newcomers.fitted

    @cached_property
    def all_ledger(self) -> pd.DataFrame:
        """A row for each label of `all_data`: `annotator`, `key`, `label`, `round`, `order` and three flags.

        `is_later` says that it is not one of stage 1, `is_chosen` that annoshot picked its text, and `is_check` that
        it did so at random. Those from training have the round 0. Within a round, people work side by side.
        """
        answered = [(one.name, item) for one in self.people.values() for item in one.items if item.label is not None]
        later = pd.DataFrame(
            {
                "annotator": pd.Series([name for name, _ in answered], dtype=object),
                "key": self.newcomers.known.keys_of([item.text for _, item in answered]),
                "round": np.array([item.round for _, item in answered], np.int64),
                "is_check": np.array([item.is_check for _, item in answered], bool),
                "is_chosen": np.array([item.source != "file" for _, item in answered], bool),
            }
        ).drop_duplicates(["annotator", "key"], keep="last")
        later["progress"] = (
            later.assign(place=range(len(later))).groupby(["annotator", "round"])["place"].rank(pct=True)
        )
        ledger = self._table(self.all_data.labels).merge(later, "left", ["annotator", "key"])
        ledger = ledger.assign(**{name: ledger[name].eq(True) for name in ("is_check", "is_chosen")})
        ledger["is_later"] = ledger["round"].notna()
        ledger["round"] = ledger["round"].fillna(0).astype(int)
        return ledger.assign(order=np.lexsort([ledger.pop("progress").fillna(0), ledger["round"]]).argsort())

    @cached_property
    def ledger(self) -> pd.DataFrame:
        """The rows of `data`."""
        return self.all_ledger[self._counts(self.all_ledger)].reset_index(drop=True)

    @cached_property
    def data(self) -> TeamData:
        """The labels that count."""
        return self.all_data.only(self._counts(self.all_ledger).to_numpy())

    @cached_property
    def items(self) -> Items:
        """Where each of the campaign's `texts` lies."""
        known, others = self.newcomers.known, self.campaign.other_items
        for person in self.people.values() if others else ():
            self.newcomers.place_items(person)
        own = [item for person in self.people.values() for item in person.items] if others else []
        item_of = dict(zip(known.keys_of([item.text for item in own]).tolist(), own, strict=True))
        wanted = known.keys_of([item.text for item in others]).tolist()
        return known.at(self.campaign.own_places) + self.newcomers.located([item_of[key] for key in wanted])

    @property
    def validation_ledger(self) -> pd.DataFrame:
        """The `annotator`, `key` and `label` of the training corpus's validation labels that count."""
        table = self._table(self.panel.validation_labels or Labels.none())
        return table[self._counts(table)]

    def _counts(self, table: pd.DataFrame) -> "pd.Series[bool]":
        return ~table["annotator"].isin(self.campaign.excluded)

    def _table(self, labels: Labels) -> pd.DataFrame:
        names = pd.Series(np.array(self.names, object)[labels.person], dtype=object)
        return pd.DataFrame({"annotator": names, "key": labels.key, "label": labels.label})
