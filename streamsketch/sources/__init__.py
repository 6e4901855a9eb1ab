"""From what a user has to a ``Source``.

``opening`` is the way in. ``stores`` fetch bytes, ``formats`` show a file as a tree of arrays,
``conventions`` say which of them is the matrix and what its values mean, and ``chunked`` reads it.
"""
