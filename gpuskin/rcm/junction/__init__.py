"""Fitting the junction to the evidence of the cues, a model and marks."""
