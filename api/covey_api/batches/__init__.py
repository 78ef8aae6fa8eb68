"""What lies between the routes of batches and the store."""
