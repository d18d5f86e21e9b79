"""Selection, classifiers and validation, on tables of features.

`gpuskin.learn.model` fits and applies a classifier, and `gpuskin.learn.validation` scores one.
Nothing is imported here, so that a module costs only what it needs.
"""
