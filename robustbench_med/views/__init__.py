"""Views turn stored predictions into other predictions. Each takes runs and gives runs, so they compose."""
