"""Whether a fitted surface is the junction, and what to doubt about it."""
