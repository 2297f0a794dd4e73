"""Using a trained run: choosing items for a new person, learning from their answers, and predicting."""
