"""Tables, figures and pages, drawn from results without torch."""
