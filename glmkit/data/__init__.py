"""Files, frames and columns, as blocks of rows in memory or on Dask."""
