"""Economy mode: a run parks at each model call, which goes to the provider in a batch with others."""
