"""Checks the device against PyTorch's own databases of ops, modules and optimizers. `make conformance` runs it all."""
