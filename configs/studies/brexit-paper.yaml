# annoshot study brexit-paper
# The grid and the search of Golazizian et al. (2024).
study:
  budgets: [0.5, 0.67, 0.83]
  seeds: [0, 1, 2]
  lrs: [1.0e-6, 3.0e-6, 2.0e-5, 5.0e-5]
  weight_decays: [0, 0.01]
  samplers: [random, majority, disagreement, balanced]
  ks: [16, 32, 64, 128]
