"""The gRPC contracts, and the stubs that `make protos` generates from them."""
