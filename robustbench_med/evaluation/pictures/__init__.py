"""Pictures of what models see: corrupted images, Grad-CAM maps, outlines and mistakes."""
