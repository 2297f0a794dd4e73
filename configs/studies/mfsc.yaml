# annoshot study mfsc
# The paper's grid with 20 subsets a budget, our sampler and adapter added, and a search around our learning rate.
study:
  budgets: [0.25, 0.5, 0.75]
  seeds: [0, 1, 2]
  lrs: [1.0e-5, 2.0e-5, 4.0e-5]
  weight_decays: [0, 0.01]
  methods: [bayes, finetune]
  samplers: [informative, random, majority, disagreement, balanced]
  ks: [16, 32, 64, 128]
