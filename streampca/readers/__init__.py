"""Each input format has a file or folder here. `opening.py` turns what users pass into a Source."""
