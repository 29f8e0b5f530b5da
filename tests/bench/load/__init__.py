"""The parts of service.py."""
