"""Kombu's transports, mended. They override private methods, so Kombu's version is capped."""
