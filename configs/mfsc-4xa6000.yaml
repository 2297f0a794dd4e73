# annoshot train mfsc-4xa6000
# The mfsc preset on one node with four RTX A6000s. The batch size is global, so the experiment is the same.
base: mfsc
trainer:
  accelerator: cuda
  devices: 4
  precision: bf16-mixed
