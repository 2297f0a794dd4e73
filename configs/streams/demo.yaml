# annoshot stream demo
# Generated messages about an imaginary flood. It needs no data.
seeds: 8
forgetting:
  curves: [none, slow, fast, steep]
