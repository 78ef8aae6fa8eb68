"""Celery workers that run agents."""
