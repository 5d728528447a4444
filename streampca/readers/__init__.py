"""A file or folder for each input format. `opening.py` turns what users pass into a Source."""
