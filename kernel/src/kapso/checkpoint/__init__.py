"""Durable state: the checkpoint, its fingerprint, the step journals and the writer's lock."""
