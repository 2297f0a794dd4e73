"""What is in a label file, and how much its annotators differ. Nothing here loads torch."""

from annoshot.inspection.summary import Inspection, inspect_labels

__all__ = ["Inspection", "inspect_labels"]
