data:
  corpus: brexit
