# annoshot train custom data.path=labels.csv
# Your own labels, with half the annotators in stage 1. `annoshot inspect labels.csv` shows how they are read.
data:
  corpus: custom
