"""The model families. Each joins a network, an encoding and a loss into a classifier."""
