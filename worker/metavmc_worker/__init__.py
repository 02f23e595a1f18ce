"""The Celery worker and its compute process."""
