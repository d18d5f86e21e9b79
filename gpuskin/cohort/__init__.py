"""Labelled photographs: their diagnoses, patients and covariates, and the model trained on them.

This layer joins users' tables (`gpuskin.io`) to the methods (`gpuskin.lesion`, `gpuskin.learn`).
"""
