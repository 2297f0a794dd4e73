"""Forgetful annotators on a stream, and strategies for choosing what they label."""
