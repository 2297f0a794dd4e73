# annoshot start texts.csv --out runs/campaign --classes fine,rude
# A frozen encoder, with the prefix that it was trained to expect.
data:
  corpus: custom
model:
  encoder: intfloat/e5-base-v2
  prefix: "query: "
  pooling: upper_layers
