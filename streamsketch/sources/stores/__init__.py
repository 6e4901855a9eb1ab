"""Where bytes come from: a folder, a URL, a zip archive or a store that zarr has opened."""
