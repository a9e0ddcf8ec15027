"""Alert rules applied to stored counts: live, and over the past."""
