data:
  corpus: mfsc
stage1:
  budget: 0.25
