"""Users' tables: which of their columns is which, and how a second table is joined to the images."""
