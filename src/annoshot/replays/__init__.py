"""Replaying campaigns on a corpus that is labelled already, to compare ways of spending labels."""
