"""The stages for PyTorch."""
