"""Times the team's model on simulated labels, once the texts are encoded.

    python benchmarks/team.py --labels 100000 1000000 --people 10000

Each size runs in a process of its own, so that the peak memory is its own. That includes the features.
"""

import argparse
import multiprocessing
import resource
import time

import numpy as np
from scipy.special import expit

from annoshot.team.fitting import fit_team
from annoshot.team.labels import Items, Labels
from annoshot.team.links import Classes, Ratings
from annoshot.team.posterior import Posterior
from annoshot.team.projection import Projection

WIDTH, SHOTS = 768, 16


def measure(count: int, people: int, per_text: int, points: int) -> str:
    rng, texts = np.random.default_rng(0), count // per_text
    features = rng.standard_normal((texts, WIDTH), np.float32)
    features *= 1 / np.sqrt(1 + np.arange(WIDTH, dtype=np.float32))
    truth = features[:, :50].sum(axis=1) + rng.normal(size=texts)
    item, person, leans = np.arange(count) % texts, rng.permutation(count) % people, rng.normal(size=people)
    judged = truth[item] + leans[person] + rng.logistic(size=count)
    label = (expit(judged / 2) * points).astype(np.int64)
    link = Classes(2) if points == 2 else Ratings.like(np.full((1, points), 1 / points), 2.0)

    started, rows, no_head = time.perf_counter(), np.arange(texts), np.zeros((texts, points - 1))
    projection = Projection.learn(link, features, no_head, rows, tuned=False)
    items = Items(rows, projection.coordinates(features, no_head))
    labels = Labels(item, person, label, np.zeros(count, bool))
    team = fit_team(link, items, labels, np.zeros((people, 0)), projection.unseen_variance)
    seconds, adding = time.perf_counter() - started, []
    for shots in np.arange(20 * SHOTS).reshape(-1, SHOTS):
        started = time.perf_counter()
        Posterior.fit(team.design(items.coordinates[item[shots]], item[shots]), label[shots])
        adding.append(time.perf_counter() - started)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return (
        f"{count:,} labels of {texts:,} texts from {people:,} people, {points} classes: {seconds:.1f} s and "
        f"{gigabytes:.2f} GB; {SHOTS} more labels in {1000 * np.median(adding):.1f} ms; "
        f"r = {np.corrcoef(leans, team.means[:, 0])[0, 1]:.2f} with the simulated intercepts"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--labels", nargs="+", type=int, default=[100_000, 1_000_000])
    parser.add_argument("--people", type=int, default=10_000, help="at the largest size, and in step at the others")
    parser.add_argument("--per-text", type=int, default=5)
    parser.add_argument("--points", type=int, default=2, help="more than two make a scale")
    chosen = parser.parse_args()
    for count in chosen.labels:
        people = max(2, chosen.people * count // max(chosen.labels))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(measure, (count, people, chosen.per_text, chosen.points)), flush=True)


if __name__ == "__main__":
    main()
