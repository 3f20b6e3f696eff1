"""What every layer needs: errors, logs, caches, credentials and the adapter's own metrics."""
