# annoshot train brexit-paper
# The protocol of Golazizian et al. (2024). Stage 2 reads each new annotator's whole validation split.
data:
  corpus: brexit
model:
  pooling: first
  keep_heads: true
  decision: half
stage1:
  budget: 0.5
  epochs: 5
  batch_size: 128
  batch_unit: labels
  lr: 2.0e-5
  head_lr: null
  weight_decay: 0.01
  warmup_epochs: 0
  lr_decay: 1
  imbalance: sampling
  select_by: f1
  calibrate: false
adapt:
  method: finetune
  sampler: random
  k: 16
  epochs: 50
  batch_size: 64
  lr: null
  head_lr: null
  select_on_validation: true
