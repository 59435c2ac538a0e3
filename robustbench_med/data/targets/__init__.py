"""How each task's targets are read from data: classes, findings or masks. See `registry` for the choice."""
