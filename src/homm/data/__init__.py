"""Tasks as tensors: signatures, episodes, data sets, samplers, and the checks on users' arrays."""
