"""One job in each file: a Python function, and the command of the same name."""
