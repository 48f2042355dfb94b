"""Kernel values and products: the layer that knows about sparsity and precision."""
