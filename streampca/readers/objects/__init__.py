"""Reading inputs that are Python objects, such as arrays, data frames and iterators."""
