# annoshot study custom data.path=labels.csv
# A grid that says how to spend a labelling budget. Try --dry-run first.
study:
  budgets: [0.25, 0.5, 0.75]
  subsets: 5
  samplers: [informative, random, majority, disagreement, balanced]
  ks: [8, 16, 32, 64, 128]
