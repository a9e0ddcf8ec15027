"""Read predictions and labels from Kafka topics and SQL queries."""
