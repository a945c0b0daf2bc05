"""The whole installation as one YAML file, which `apply` reads and `export` writes."""
