# annoshot train demo
# Generated comments and simulated annotators, on a small encoder. It needs no data and no GPU.
data:
  corpus: demo
model:
  encoder: sentence-transformers/all-MiniLM-L6-v2
stage1:
  annotators: [sim-strict, sim-lenient, sim-blunt-sarcasm, sim-swearing]
  epochs: 2
  lr: 1.0e-4
  head_lr: 1.0e-2
adapt:
  epochs: 20
  lr: 1.0e-4
  head_lr: 1.0e-2
