"""Schedules. Each instant gets one firing, under the schedule's lock."""
