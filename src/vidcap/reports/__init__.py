"""What one system gets wrong, and why."""
