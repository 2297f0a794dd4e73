# annoshot train mfsc-paper
# The paper's protocol, as for Brexit, with a quarter of the annotators and no weighted sampling.
base: brexit-paper
data:
  corpus: mfsc
stage1:
  budget: 0.25
  imbalance: base_rate
