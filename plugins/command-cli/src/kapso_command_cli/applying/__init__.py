"""What `kapso apply` is made of. The command imports these only when it runs."""
