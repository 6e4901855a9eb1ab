"""The only loop over blocks, on threads or on a cluster. It knows no linear algebra."""
