# annoshot train brexit
# HS-Brexit with three of its six annotators in stage 1. The other settings are the defaults.
data:
  corpus: brexit
stage1:
  budget: 0.5
