"""The messages of the gRPC API, which the build generates from proto/samesum/v1."""
