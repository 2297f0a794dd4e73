"""A labelling campaign, from unlabelled texts to a finished dataset."""
