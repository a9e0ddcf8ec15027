"""Live precision, recall and average precision for production classifiers."""
