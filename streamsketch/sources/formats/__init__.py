"""How files lay out their arrays: one module per format."""
