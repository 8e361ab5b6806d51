"""Statistics to terminal, HTML and Parquet."""
