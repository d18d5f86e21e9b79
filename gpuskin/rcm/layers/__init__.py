"""Measures inside the skin's layers, once the junction is known: pigment, cells and collagen."""
