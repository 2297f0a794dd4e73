# annoshot stream crisislex-paper
# The paper's protocol: no budget but the uncertain region, and an untuned SVM. Add model.glove=FILE for its features.
base: crisislex
protocol:
  budget: null
strategy:
  c: 1.0
