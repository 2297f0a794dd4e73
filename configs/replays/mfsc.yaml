# annoshot study mfsc --replay
# Campaigns on the frozen encoder of `annoshot start`.
model:
  encoder: intfloat/e5-base-v2
  prefix: "query: "
  pooling: upper_layers
replay:
  labels: [150, 300, 500, 800, 1200, 1700, 2400, 3400, 4800, 7000, 10000, 15000, 22000]
