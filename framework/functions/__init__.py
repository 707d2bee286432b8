"""PyTorch's names for tensors, as plain functions of ops. `Tensor` takes its methods from here."""
