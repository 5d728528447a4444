"""The descriptions of the keywords that jobs share, and the decorator that adds them to a docstring."""

import inspect
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

RETURNS_HEADING = "Returns\n-------\n"
OTHER_PARAMETERS_HEADING = "Other Parameters\n----------------\n"

STANDARDIZE = """\
standardize : bool, default False
    Divide each feature by its standard deviation. A constant feature stays as it is.
"""

MISSING = """\
missing : {"error", "mean", "drop-rows"}, default "error"
    What to do with NaN: stop, use the feature's mean in its place, or leave out its row. A feature or a
    row that is NaN throughout is always left out. A model applies the same choice to new data.
"""

TOLERANCE = """\
tolerance : float, default 1e-6
    The largest relative error of a variance, from 1e-12 to 0.1.
"""

# The fields of FitOptions, but for n_components.
FITTING = f"""\
center : bool, default True
    Subtract the mean. Without it, the subspace goes through the origin and "variances" are mean squares.
{STANDARDIZE}\
whiten : bool, default False
    Scale each score to variance 1.
ddof : {{0, 1}}, default 1
    Variances and standard deviations divide by the number of samples less this.
{MISSING}\
weights : "coslat", path, array or dict, optional
    The weight of each feature's squared error, so a feature is scaled by its root, after `standardize`.
    An array has the features' shape, and a dict or a pandas Series is matched by name. "coslat" is the
    cosine of the latitude.
solver : {{"auto", "covariance", "qr", "gram", "krylov"}}, default "auto"
    The method. "covariance" and "qr" hold a features × features matrix, "gram" holds a samples × samples
    matrix, and "krylov" holds neither but takes several passes.
{TOLERANCE}\
max_passes : int, default 200
    The number of passes after which "krylov" gives up.
"""

SAMPLE_WEIGHTS = """\
sample_weights : array, path or str, optional
    How often each row counts: an array, its file, or the name of a column or variable of each input. For
    weights on another scale, such as shares of 1, fit with ``ddof=0``.
"""

# The arguments of IntakeOptions.parse.
INTAKE = """\
sync : bool, default False
    Make the store mirror the inputs as they are now: also remove the rows that have changed or are gone.
    Without it, rows are only ever added, and a known row with other values is an error.
key : str or sequence of str, optional
    The labels that tell one row from all others, such as "time,realization", or "none" to tell rows by
    their values. The default is the store's key, and for a new store the ids and any times or names of
    the rows. Changing a store's key takes `sync`, and reads all inputs again.
accept : path, glob, list of them or True, optional
    The inputs whose rows are to count as new and good, although they resemble known rows or `update` has
    rejected them. True stands for all inputs, and is the only form for Python objects.
max_shrink : float or str, default "50%"
    The share of its rows that the store may lose in one run with `sync`. A larger loss is a CheckError,
    since the inputs may still be being written.
"""

# The keys of ReadKeywords.
READING = """\
var : str, optional
    The array, variable or list column to read, where an input has several, such as "train/x".
sample_axis : int or str, optional
    The number or name of the axis of samples. All other axes are features. The default is the model's or
    the store's if there is one, and otherwise 0.
columns : str or sequence of str, optional
    A table's features, in this order, as names or patterns such as "f_*". The default is the model's, or
    else the table's one column of lists, or else all its columns of numbers.
exclude : str or sequence of str, optional
    The names or patterns of columns that are no features.
id_column : str, optional
    The column or array that labels the rows. The default is the model's, or else a pandas index.
format : {"csv", "hdf5", "mtx", "netcdf", "npy", "npz", "parquet", "zarr"}, optional
    The format of every input. By default it is told from each file's content.
fill_value : float or sequence of float, optional
    Numbers that stand for "missing", beside those that a file declares. Give them as they are stored,
    before any scale and offset.
header : bool, optional
    Whether a CSV file's first row of numbers holds the columns' names.
delimiter : str, optional
    What separates a CSV file's cells: one character, "tab" or "whitespace". By default it is detected.
decimal : {".", ","}, optional
    A CSV file's decimal mark. By default it is detected.
skip_rows : int, optional
    The number of lines to ignore at the top of each CSV file, blank ones included.
na : str or sequence of str, optional
    Texts that stand for "missing" in a CSV file, beside the usual ones such as "NA".
"""

PROGRESS = """\
progress : callable, optional
    It is called with ``(label, done, total)`` as each pass goes on. By default no progress is shown.
"""

# The keys of RunKeywords.
RUNNING = f"""\
memory : int or str, optional
    The bound on the peak memory of this process, or of each worker of a cluster, in bytes or as a size
    such as "512MB". The default is half of the real limit. A job that can't fit is a BudgetError.
workers : int, optional
    The number of threads in each process. The default is one for each usable core.
scheduler : distributed.Client, cluster or str, optional
    The Dask cluster to run on, which may be given by its scheduler's address or file. The default is the
    active client, or else this process's threads. "threads" ignores an active client.
scratch : path, optional
    The folder for inputs that must be copied before they can be streamed. By default they go beside the
    output, or else in the system's temporary folder.
checkpoint_seconds : float, default 2
    The work between two checkpoints, from which a killed job carries on when it is run again. Infinity
    saves none, and neither does a job without an output or on Python objects.
{PROGRESS}\
"""


def other_parameters(*descriptions: str) -> Callable[[Function], Function]:
    """Return a decorator that puts `descriptions` in an "Other Parameters" section, before "Returns".

    It changes only the docstring, and returns the function itself.
    """
    section = OTHER_PARAMETERS_HEADING + "".join(descriptions)

    def decorate(function: Function) -> Function:
        if function.__doc__:  # python -OO strips docstrings
            before, heading, after = inspect.cleandoc(function.__doc__).partition(RETURNS_HEADING)
            function.__doc__ = f"{before}{section}\n{heading}{after}"
        return function

    return decorate
