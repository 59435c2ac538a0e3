"""Image files as pixels: finding them, decoding them, and fitting them to the protocol size."""
