# annoshot train mfsc
# MFSC with a quarter of its annotators in stage 1.
data:
  corpus: mfsc
stage1:
  budget: 0.25
  epochs: 3
  lr_decay: 0.6
