# annoshot study brexit
# The paper's grid with every subset, our sampler and adapter added, and a search around our learning rate.
study:
  budgets: [0.5, 0.67, 0.83]
  seeds: [0, 1, 2]
  lrs: [1.0e-5, 2.0e-5, 4.0e-5]
  weight_decays: [0, 0.01]
  methods: [bayes, finetune]
  samplers: [informative, random, majority, disagreement, balanced]
  ks: [16, 32, 64, 128]
