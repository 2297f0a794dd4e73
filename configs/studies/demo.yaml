# annoshot study demo
# A small grid on the simulated annotators, which takes a few minutes on two cores.
stage1:
  epochs: 1
study:
  budgets: [0.25, 0.5, 0.75]
  subsets: 3
  samplers: [informative, random, majority, disagreement, balanced]
  ks: [4, 8, 16, 32]
