"""From a request body to stream entries. Rows are handled as columns, never as objects of their own."""
