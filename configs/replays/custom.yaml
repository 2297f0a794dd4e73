# annoshot study custom data.path=labels.csv --replay
# Campaigns on the frozen encoder of `annoshot start`.
model:
  encoder: intfloat/e5-base-v2
  prefix: "query: "
  pooling: upper_layers
