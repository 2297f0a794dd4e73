"""A grid of runs and baselines, in which each stage-1 fit is shared by all that follows from it."""
