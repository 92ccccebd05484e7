"""What users hold. These classes delegate; the work is done elsewhere."""
