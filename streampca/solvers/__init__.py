"""The ways to find principal components. `choice.py` picks among them, and `solve.py` runs them."""
