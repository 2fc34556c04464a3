"""Video captioning experiments in PyTorch Lightning."""

__version__ = "0.1.0"
