"""Tiny encoders, corpora and servers for the tests."""
