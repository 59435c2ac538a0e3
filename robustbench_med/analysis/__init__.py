"""Computes every figure and every mark once, from runs, as typed results. Reports only show them.

    runs ─ measure ─► Results ─ analyse ─► Analysis

| Step | Modules |
|---|---|
| score each model under each condition | measure, methods, results |
| average over corruptions and over seeds | means, over_seeds, relative_errors, summaries |
| test methods against each other | differences, comparisons, leads |
| set other images beside them | subgroups, external |
| set folds and shares of the training data beside them | over_folds, learning_curves |
| gather it all, and draw conclusions | analysis, marks, rankings, weaknesses, envelopes |
| give it as rows and files | rows, results_csv, gap_tables, mistakes |
"""
