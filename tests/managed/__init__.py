"""Tests against imitations of managed Redis services. No real service is contacted."""
