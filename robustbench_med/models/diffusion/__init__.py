"""The diffusion classifiers: a dual-stream encoder, and a head that denoises labels."""
