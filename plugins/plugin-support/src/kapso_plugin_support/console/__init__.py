"""What command plugins share: options, the terminal, progress, and a campaign's standing in words.

`kapso --help` loads `options`, `terminal` and `summary`, so these use kapso's names as
`kapso.NAME` and import what is heavy only inside their functions.
"""
