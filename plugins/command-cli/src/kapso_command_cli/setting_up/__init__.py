"""`kapso init` and `kapso doctor`."""
