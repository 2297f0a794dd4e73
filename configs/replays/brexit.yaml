# annoshot study brexit --replay
# Campaigns on the frozen encoder of `annoshot start`.
model:
  encoder: intfloat/e5-base-v2
  prefix: "query: "
  pooling: upper_layers
replay:
  labels: [60, 120, 200, 300, 430, 580, 800, 1150, 1600, 2300, 3300, 4700]
