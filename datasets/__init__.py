"""Scripts that write example matrices. Run one as ``python -m datasets.polydecay data/polydecay.zarr``."""
