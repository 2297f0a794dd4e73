# annoshot study mfsc-paper
# The grid of brexit-paper, at the paper's budgets for MFSC.
study:
  budgets: [0.25, 0.5, 0.75]
