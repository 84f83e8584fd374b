"""MAP-Elites cells on islands with migration."""
