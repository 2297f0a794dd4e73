"""A campaign as it stands: all its labels in the order in which they came, and the team's model of them."""

from functools import cached_property

import numpy as np
import pandas as pd

from annoshot.core.errors import InputError
from annoshot.core.texts import text_id
from annoshot.onboarding.trained_run import NO_LABELS, TrainedRun
from annoshot.runs.layout import POOL
from annoshot.runs.people import Person, reading_people
from annoshot.team.fitting import TeamData
from annoshot.team.labels import Items, Labels


class Campaign:
    """One consistent view of a run, which later commands do not change.

    Attributes:
        names: Of everyone who has a label, in the order in which the team's model numbers them.
        excluded: Those of them whose labels do not count.
        all_data: Everyone's labels.
    """

    def __init__(self, run: TrainedRun, people: dict[str, Person]) -> None:
        run.require_team("This command needs")
        self.run, self.panel, self.people = run, run.panel, people
        self.all_data, self.names = run.model.team_data(
            [run.newcomers.shots(person) for person in people.values() if person.answered]
        )
        self.excluded = {name for name, person in people.items() if person.excluded}

    @classmethod
    def read(cls, run: TrainedRun) -> "Campaign":
        with reading_people(run.folder) as people:
            return cls(run, people)

    @cached_property
    def counted(self) -> list[str]:
        """The team: those who have a label and are not excluded."""
        if not (names := [name for name in self.names if name not in self.excluded]):
            raise InputError(NO_LABELS)
        return names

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
                "key": self.run.newcomers.known.keys_of([item.text for _, item in answered]),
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
        return self.all_ledger[self.all_ledger["annotator"].isin(self.counted)].reset_index(drop=True)

    @cached_property
    def data(self) -> TeamData:
        """The labels that count."""
        return self.all_data.only(self.all_ledger["annotator"].isin(self.counted).to_numpy())

    @cached_property
    def texts(self) -> tuple[list[tuple[str, str]], Items]:
        """The id and text of each item, and where it lies: the run's own, and then any others that have a label."""
        known = self.run.newcomers.known
        places = np.flatnonzero([bool(item_id) for item_id, _ in known.rows])
        items = [item for person in self.people.values() for item in person.answered]
        keys, first = np.unique(known.keys_of([item.text for item in items]), return_index=True)
        others = [items[row] for row in np.sort(first[~np.isin(keys, known.keys[places])])]
        rows = [known.rows[place] for place in places.tolist()] + [(item.id, item.text) for item in others]
        taken: dict[str, str] = {}  # Files may each number their rows from 1.
        rows = [(item_id if taken.setdefault(item_id, text) == text else text_id(text), text) for item_id, text in rows]
        return rows, known.at(places) + self.run.newcomers.located(others)

    @cached_property
    def text_of(self) -> dict[int, str]:
        """By key, with the reference texts."""
        (rows, items), reference = self.texts, self.run.model.reference
        keys, texts = np.append(items.keys, reference.keys).tolist(), [*(text for _, text in rows), *reference.strings]
        return dict(zip(reversed(keys), reversed(texts), strict=True))

    @property
    def validation_ledger(self) -> pd.DataFrame:
        """The `annotator`, `key` and `label` of the training corpus's validation labels that count."""
        table = self._table(self.panel.validation_labels or Labels.none())
        return table[~table["annotator"].isin(self.excluded)]

    def traits_of(self, name: str) -> dict[str, str]:
        return self.panel.traits.of_person(name) | (self.people[name].traits if name in self.people else {})

    def require_texts(self) -> None:
        if not self.run.newcomers.known.rows[0][0]:
            raise InputError(f"The run has no {POOL}, which holds its texts. Copy that too.")

    def _table(self, labels: Labels) -> pd.DataFrame:
        names = pd.Series(np.array(self.names, object)[labels.person], dtype=object)
        return pd.DataFrame({"annotator": names, "key": labels.key, "label": labels.label})
