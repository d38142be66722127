"""Unsupervised features and the kernel over them."""
