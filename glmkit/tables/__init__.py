"""The frame that results come in, and its exports."""
