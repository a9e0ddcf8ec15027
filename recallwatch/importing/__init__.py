"""Read files of predictions or labels, and load them into a model."""
