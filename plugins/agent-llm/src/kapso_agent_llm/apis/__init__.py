"""The APIs by which models are reached. Each module makes a request's body and reads a reply."""
