"""Rule files: reading them, and what each rule means. No network."""
