"""Reading CSV and TSV files.

`top` splits a file's first lines into cells, `head` finds the header and the numeric columns among them, and
`scan` takes one quick look at all the bytes. `reader` then has DuckDB parse the data, with nothing to guess.
"""
