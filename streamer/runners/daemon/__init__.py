"""Following inputs without end, and losing or repeating nothing across crashes."""
