"""What a network's layers hold: linear probes and the abstraction of a concept."""
