# annoshot train brexit-4xa6000
# The brexit preset on one node with four RTX A6000s. The batch size is global, so the experiment is the same.
base: brexit
trainer:
  accelerator: cuda
  devices: 4
  precision: bf16-mixed
