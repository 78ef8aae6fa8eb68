"""Model calls: which model to ask and when, the call itself, its price and its failures."""
