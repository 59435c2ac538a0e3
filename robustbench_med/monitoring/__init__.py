"""Holds a released model's new predictions, which have no labels, against those of a reference run.

| Step | Module |
|---|---|
| the options | options |
| open both sides, and make sure that they are of one model | sources |
| pass both through the same views | cases |
| divide both by site or month | parts |
| the aligned threshold and the estimated accuracy | estimates |
| test, and draw the conclusion | command, outcome |
"""
