"""Pretrained models from the Hugging Face hub: as backbones, as frozen encoders, and zero-shot."""
