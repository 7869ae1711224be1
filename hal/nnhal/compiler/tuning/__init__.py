"""Measures, and chooses by what it measured."""
