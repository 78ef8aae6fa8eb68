"""Model calls that wait in providers' batches. A provider's batch is called a job here, to tell it from Covey's."""
