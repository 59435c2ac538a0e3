"""Resampling, confidence intervals, paired bounds and corrections, as functions of arrays.

Nothing here knows of images, models or tasks. A *group* is the unit that is independent of the others: a
lesion or a patient, with all of its images.

- `bootstrap` resamples the groups.
- `intervals` turns a metric's resamples into a 95% confidence interval.
- `paired_shares` bounds the difference between two models' shares, such as their sensitivities.
- `power` says how many cases a test by a confidence bound needs.
- `corrections` corrects p-values for the number of tests.
"""
