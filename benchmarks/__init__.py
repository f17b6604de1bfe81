"""Speed beside Transformers + PyTorch. See docs/speed.md."""
