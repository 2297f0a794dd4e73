"""Times each strategy along a long stream of random vectors, in CPU milliseconds for each item.

python benchmarks/stream_scaling.py [ITEMS]
"""

import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

from annoshot.settings.stream import ProtocolSettings
from annoshot.stream_sim import CURVES, ForgetfulAnnotator
from annoshot.stream_sim.protocol import Stream, split_stream
from annoshot.stream_sim.simulation import simulate
from annoshot.streams.trials import STRATEGIES

CLASSES, WIDTH = 6, 384


def main(items: int = 100_000) -> None:
    random, protocol = np.random.default_rng(0), ProtocolSettings()
    labels = random.integers(CLASSES, size=items)
    features = 0.09 * random.normal(size=(CLASSES, WIDTH))[labels] + random.normal(size=(items, WIDTH))
    stream = Stream(tuple("abcdef"), labels, np.arange(items, dtype=float), np.arange(items))
    split = split_stream(stream, protocol, seed=0)
    for name, kind in STRATEGIES.items():
        strategy = kind(features[split.warm_up], labels[split.warm_up])
        steps = simulate(stream, features, split, strategy, ForgetfulAnnotator(CURVES["slow"], CLASSES, 0), 0.5)
        times, scores = np.array([(time.process_time(), step.auc) for step in steps]).T
        tenths = [f"{1000 * part.mean() / protocol.interval:.2f}" for part in np.array_split(np.diff(times), 10)]
        print(f"{name:<17} ms an item, by tenth of the stream: {' '.join(tenths)}; AUC {scores[-1]:.3f}", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
