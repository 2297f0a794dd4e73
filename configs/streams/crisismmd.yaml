# annoshot stream crisismmd data.path=FOLDER data.event=irma
# One event of CrisisMMD, with four of its humanitarian classes. Hurricane Harvey if none is named.
data:
  corpus: crisismmd
