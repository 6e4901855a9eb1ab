"""The matrices that are timed. Each is built on first use and kept, with its true spectrum."""
