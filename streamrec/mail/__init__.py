"""Reaching readers who are not on the site: a mail's slates, and a push's audience."""
